//! Source lines and inlined calls, from DWARF.

use std::{convert::Infallible, ops::Range, path::PathBuf, sync::Arc};

use gimli::{Reader as _, Section as _};

use super::{
    LinkAddress, Origin, Reader,
    declarations::{Declaration, Declarations},
    layout::Layout,
    split::SplitFiles,
};

/// One function at an address, and the line that it had reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceFrame {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub origin: Origin,
}

pub(super) struct Lines {
    context: addr2line::Context<Reader>,
    declarations: Declarations,
    pub dwarf: Arc<gimli::Dwarf<Reader>>,
    pub split: SplitFiles,
}

impl Lines {
    /// `None` if the file has no usable debug information. Split units are sought beside `paths`.
    pub fn new(file: &object::File, layout: &Layout, paths: Vec<PathBuf>) -> Option<Self> {
        let Ok(mut dwarf) =
            gimli::Dwarf::load(|id| Ok::<_, Infallible>(layout.section(file, id.name())));
        if dwarf.debug_info.reader().is_empty() {
            return None;
        }
        // After link-time optimisation, hundreds of units share one table of abbreviations.
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::All);
        let dwarf = Arc::new(dwarf);
        Some(Self {
            context: addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?,
            declarations: Declarations::new(dwarf.clone()),
            dwarf,
            split: SplitFiles::beside(paths),
        })
    }

    /// Outermost first, with mangled names. Damaged entries give nothing rather than a part, whose
    /// first frame would be taken for the outermost.
    pub fn frames(&self, address: LinkAddress) -> Vec<(SourceFrame, Declaration)> {
        self.try_frames(address).unwrap_or_default()
    }

    /// The code of each copy of a function that is inlined at `address`, innermost first.
    pub fn inlined_copies(&self, address: LinkAddress) -> gimli::Result<Vec<Vec<Range<u64>>>> {
        let mut copies = Vec::new();
        let Some(unit) = self.unit_at(address) else {
            return Ok(copies);
        };
        let mut found = self.split.complete(self.context.find_frames(address.0))?;
        while let Some(offset) = found.next()?.and_then(|frame| frame.dw_die_offset) {
            let (mut ranges, mut copy) = (unit.die_ranges(&unit.entry(offset)?)?, Vec::new());
            while let Some(range) = ranges.next()? {
                copy.push(range.begin..range.end);
            }
            copies.push(copy);
        }
        // The last is the function that holds them.
        copies.pop();
        Ok(copies)
    }

    /// Looks for the file of every split unit, even of one that has only variables.
    pub fn find_split_files(&self) {
        let mut headers = self.dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            if let Ok(unit) = self.dwarf.unit(header) {
                self.split.of_skeleton(&self.dwarf, &unit);
            }
        }
    }

    fn unit_at(&self, address: LinkAddress) -> Option<gimli::UnitRef<'_, Reader>> {
        self.split
            .complete(self.context.find_dwarf_and_unit(address.0))
    }

    fn try_frames(&self, address: LinkAddress) -> gimli::Result<Vec<(SourceFrame, Declaration)>> {
        let (mut frames, unit) = (Vec::new(), self.unit_at(address));
        let mut found = self.split.complete(self.context.find_frames(address.0))?;
        while let Some(frame) = found.next()? {
            let name = frame
                .function
                .as_ref()
                .map(|it| it.raw_name())
                .transpose()?;
            let location = frame.location.as_ref();
            let entry = unit.zip(frame.dw_die_offset);
            let declaration = entry.and_then(|(unit, at)| self.declarations.of(unit, at).ok());
            let frame = SourceFrame {
                origin: Origin::default(),
                name: name.map(Into::into),
                file: location.and_then(|it| it.file).map(Into::into),
                line: location.and_then(|it| it.line).filter(|&line| line != 0),
            };
            frames.push((frame, declaration.unwrap_or_default()));
        }
        frames.reverse();
        Ok(frames)
    }
}
