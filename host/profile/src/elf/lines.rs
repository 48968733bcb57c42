//! Source lines and inlined calls, from DWARF.

use std::{convert::Infallible, ops::Range};

use gimli::{Reader as _, Section as _};

use super::{LinkAddress, Reader, layout::Layout};

/// One function at an address, and the line that it had reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceFrame {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub(super) struct Lines(addr2line::Context<Reader>);

impl Lines {
    /// `None` if the file has no usable debug information.
    pub fn new(file: &object::File, layout: &Layout) -> Option<Self> {
        let Ok(dwarf) =
            gimli::Dwarf::load(|id| Ok::<_, Infallible>(layout.section(file, id.name())));
        if dwarf.debug_info.reader().is_empty() {
            return None;
        }
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// Outermost first, with mangled names. Damaged entries give nothing rather than a part, whose
    /// first frame would be taken for the outermost.
    pub fn frames(&self, address: LinkAddress) -> Vec<SourceFrame> {
        self.try_frames(address).unwrap_or_default()
    }

    /// The code of each copy of a function that is inlined at `address`, innermost first.
    pub fn inlined_copies(&self, address: LinkAddress) -> gimli::Result<Vec<Vec<Range<u64>>>> {
        let mut copies = Vec::new();
        let Some(unit) = self.0.find_dwarf_and_unit(address.0).skip_all_loads() else {
            return Ok(copies);
        };
        let mut found = self.0.find_frames(address.0).skip_all_loads()?;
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

    fn try_frames(&self, address: LinkAddress) -> gimli::Result<Vec<SourceFrame>> {
        let mut frames = Vec::new();
        let mut found = self.0.find_frames(address.0).skip_all_loads()?;
        while let Some(frame) = found.next()? {
            let name = frame
                .function
                .as_ref()
                .map(|it| it.raw_name())
                .transpose()?;
            let location = frame.location.as_ref();
            frames.push(SourceFrame {
                name: name.map(Into::into),
                file: location.and_then(|it| it.file).map(Into::into),
                line: location.and_then(|it| it.line).filter(|&line| line != 0),
            });
        }
        frames.reverse();
        Ok(frames)
    }
}
