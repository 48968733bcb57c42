//! The variables that a PDB names. Their types are not read, so they have no fields.

use std::{collections::BTreeMap, io::Cursor, ops::Range};

use pdb2::{FallibleIterator, PDB, SymbolData, SymbolIter};

use super::{Pdb, names};
use crate::elf::layout::Layout;

/// The kinds of record for a variable: `S_LDATA32` and `S_GDATA32`.
const VARIABLES: [u16; 2] = [0x110C, 0x110D];

/// The name at each address, and whether it is local.
type Names = BTreeMap<u64, (String, bool)>;

impl Pdb {
    /// Each variable's name, its bytes, and whether it is local. It ends at the next one, or with the
    /// section that the linker took it from. Empty if the PDB is damaged.
    pub fn variables(&self, layout: &Layout) -> Vec<(String, Range<u64>, bool)> {
        let (mut names, mut pieces) = self.read_variables().unwrap_or_default();
        names.retain(|&address, _| layout.code_at(address).is_none());
        pieces.sort_by_key(|it| it.start);
        let placed = |(&start, (name, is_local)): (&u64, &(String, bool))| {
            let piece = pieces[..pieces.partition_point(|it| it.start <= start)].last()?;
            let next = names.range(start.checked_add(1)?..).next();
            let end = next.map_or(piece.end, |it| piece.end.min(*it.0));
            (start < end).then(|| (name.clone(), start..end, *is_local))
        };
        names.iter().filter_map(placed).collect()
    }

    /// The variables, and the sections that the linker took from the modules.
    fn read_variables(&self) -> pdb2::Result<(Names, Vec<Range<u64>>)> {
        let mut reader = PDB::open(Cursor::new(self.file.bytes.to_vec()))?;
        let mut names = Names::new();
        self.add_variables(reader.global_symbols()?.iter(), &mut names)?;
        for info in self.modules.iter().filter_map(|it| it.info.as_ref()) {
            self.add_variables(info.symbols()?, &mut names)?;
        }
        let (index, mut pieces) = (reader.debug_information()?, Vec::new());
        let mut contributions = index.section_contributions()?;
        while let Some(piece) = contributions.next()? {
            let start = self.address(piece.offset).filter(|_| piece.size != 0);
            pieces.extend(start.map(|it| it..it.saturating_add(piece.size.into())));
        }
        Ok((names, pieces))
    }

    fn add_variables(&self, mut records: SymbolIter, names: &mut Names) -> pdb2::Result<()> {
        while let Some(record) = records.next()? {
            if VARIABLES.contains(&record.raw_kind())
                && let Ok(SymbolData::Data(it)) = record.parse()
                && let Some(address) = self.address(it.offset)
            {
                names.insert(address, (names::readable(&it.name.to_string()), !it.global));
            }
        }
        Ok(())
    }
}
