//! Names for the data that samples touched, and for the code that touched it.

use super::{ALL_HIDDEN, Inlining, Label};
use crate::{
    profile::{Catalog, Frame, Holder, Owner, Profile, SHARED, Site, StackId, Touch},
    text::printable,
};

/// The bytes in a cache line, on every x86 with a PMU that gives data addresses.
pub(crate) const CACHE_LINE: u64 = 64;

/// The part of a variable, page or stack that holds an address.
pub(crate) struct Spot {
    /// As in `run_queue[3].lock`, or `table+0x48` with no type to go by.
    pub name: String,
    /// Whether that name says more than the holder's own and the field's.
    pub is_element: bool,
    /// The same field of all elements, as in `run_queue[].lock`, if it lies in a field.
    pub field: Option<String>,
    /// The run-time address at which it starts.
    pub start: u64,
}

impl Holder {
    /// The keyword for it in JSON and CSV.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Variable { .. } => "variable",
            Self::Heap { .. } => "heap",
            Self::TaskStack { .. } | Self::CpuStack(_) => "stack",
            Self::Page { .. } => "page",
            Self::Unknown => "none",
        }
    }
}

impl Profile {
    pub(crate) fn holder_label(&self, holder: Holder) -> Label {
        let name = match holder {
            Holder::Variable {
                task,
                binary,
                variable,
            } => {
                let touched = &self.catalog[variable];
                let owner = self.of_task(if touched.has_copies { task } else { SHARED });
                let name = format!("{}{owner}", touched.name);
                return Label::new(&self.catalog, name, Some(binary));
            }
            Holder::Heap { name } => match &*self.catalog[name] {
                "" => "[heap]".to_owned(),
                name => format!("[heap {name}]"),
            },
            Holder::TaskStack { task, is_user } => {
                let ring = if is_user { "user " } else { "" };
                format!("[{ring}stack{}]", self.of_task(task))
            }
            Holder::CpuStack(cpu) => format!("[stack of CPU {cpu}]"),
            Holder::Page { task, start } => format!("[page {start:#x}{}]", self.of_task(task)),
            Holder::Unknown => "[no address]".to_owned(),
        };
        Label::marker(&name)
    }

    /// The label of the cache line that starts at `start` in the address space of `task`.
    pub(crate) fn line_label(&self, task: u32, start: u64) -> Label {
        Label::marker(&format!("[line {start:#x}{}]", self.of_task(task)))
    }

    fn of_task(&self, task: u32) -> String {
        match task {
            SHARED => String::new(),
            _ => format!(" of {}", self.task_title(task)),
        }
    }

    pub(crate) fn spot(&self, touch: &Touch) -> Spot {
        let in_file = touch.in_file();
        let datum = in_file.and_then(|(place, at)| self.catalog.elf(place.binary)?.data_at(at));
        if let Some(datum) = datum {
            let variable = printable(&datum.variable.name);
            let is_field = datum.field.contains(|it| !matches!(it, '[' | ']'));
            let into_spot =
                (touch.offset - datum.variable.addresses.start).saturating_sub(datum.offset);
            return Spot {
                name: printable(&datum.name()).into_owned(),
                is_element: datum.path != datum.field,
                field: is_field.then(|| format!("{variable}{}", printable(&datum.field))),
                start: touch.address.wrapping_sub(into_spot),
            };
        }
        if let Holder::Heap { .. } = touch.holder {
            return Spot {
                name: format!(
                    "{}+{:#x}",
                    self.holder_label(touch.holder).name,
                    touch.offset
                ),
                is_element: true,
                field: None,
                start: touch.address,
            };
        }
        let is_page = matches!(touch.holder, Holder::Page { .. });
        Spot {
            name: match is_page {
                true => format!("{:#x}", touch.address),
                false => self.holder_label(touch.holder).name,
            },
            is_element: is_page,
            field: None,
            start: touch.address,
        }
    }
}

impl Catalog {
    /// The frame to name for what the instruction at `site` did. An inlined piece of a library, such
    /// as an atomic add, says less than the function that used it.
    pub(crate) fn acting_frame<'a>(
        &'a self,
        site: &'a Site,
        inlining: Inlining,
    ) -> Option<&'a Frame> {
        let frames = || self.visible_frames(site, inlining);
        let is_telling =
            |it: &&Frame| inlining == Inlining::All || self[it.function].owner != Owner::Library;
        frames().rfind(is_telling).or_else(|| frames().next())
    }

    /// The name of the function that touched a sample's data.
    pub(crate) fn acting_function(&self, stack: StackId, inlining: Inlining) -> &str {
        let mut sites = self[stack].sites.iter().rev();
        let frame = sites.find_map(|&site| self.acting_frame(&self[site], inlining));
        frame.map_or(ALL_HIDDEN, |frame| &self[frame.function].name)
    }
}
