//! Split DWARF: the `.dwo` file of each unit, or a `.dwp` package of them all.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, SectionId, Unit};

use super::{ElfFile, Reader, layout::section_bytes, path_from};

pub(super) struct SplitFiles {
    /// The ELF file, and its debug file.
    owners: Vec<PathBuf>,
    package: OnceCell<Option<(PathBuf, DwarfPackage<Reader>)>>,
    /// The files that were read, each with a name by which it would be found beside the ELF file.
    pub found: RefCell<BTreeMap<PathBuf, PathBuf>>,
    /// Those that were needed, and are absent or of another build.
    pub missing: RefCell<BTreeSet<PathBuf>>,
}

fn section(file: &object::File, id: SectionId) -> gimli::Result<Reader> {
    let bytes = id.dwo_name().and_then(|name| section_bytes(file, name));
    Ok(Reader::new(
        bytes.unwrap_or_default().into(),
        gimli::LittleEndian,
    ))
}

impl SplitFiles {
    pub fn beside(owners: Vec<PathBuf>) -> Self {
        Self {
            owners,
            package: OnceCell::new(),
            found: RefCell::default(),
            missing: RefCell::default(),
        }
    }

    /// Completes a lookup, with whatever split units it asks for.
    pub fn complete<L>(&self, mut lookup: LookupResult<L>) -> L::Output
    where
        L: LookupContinuation<Buf = Reader>,
    {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.load(&load).map(Arc::new))
                }
            };
        }
    }

    /// The split DWARF that `unit` of `parent` stands for, if it is a skeleton.
    pub fn of_skeleton(
        &self,
        parent: &Arc<Dwarf<Reader>>,
        unit: &Unit<Reader>,
    ) -> Option<Dwarf<Reader>> {
        let path = unit.dwo_name().ok()?;
        self.load(&SplitDwarfLoad {
            dwo_id: unit.dwo_id?,
            comp_dir: unit.comp_dir.clone(),
            path: path.and_then(|it| parent.attr_string(unit, it).ok()),
            parent: parent.clone(),
        })
    }

    fn load(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let [folder, name] = [&load.comp_dir, &load.path]
            .map(|it| path_from(it.as_ref().map_or(&[], Reader::bytes)));
        let built = folder.join(&name);
        // Units in different folders may have one name.
        let by_id = PathBuf::from(format!("{:016x}.dwo", load.dwo_id.0));
        let packaged = self.package().and_then(|(path, package)| {
            Some((
                path.clone(),
                package.find_cu(load.dwo_id, &load.parent).ok()??,
            ))
        });
        let loose = || {
            let folders = self.owners.iter().filter_map(|it| it.parent());
            let names = [&name, &name.file_name().unwrap_or_default().into(), &by_id];
            let moved = folders.flat_map(|folder| names.map(|name| folder.join(name)));
            [built.clone()].into_iter().chain(moved).find_map(|path| {
                let file = ElfFile::read(&path).ok()?;
                let file = file.parse().ok()?;
                let mut dwarf = Dwarf::load(|id| section(&file, id)).ok()?;
                dwarf.make_dwo(&load.parent);
                let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
                (unit.dwo_id == Some(load.dwo_id)).then_some((path, dwarf))
            })
        };
        let portable = match (&packaged, self.owners.first().and_then(|it| it.file_name())) {
            (Some(_), Some(owner)) => PathBuf::from(owner).with_added_extension("dwp"),
            _ => by_id.clone(),
        };
        let Some((path, dwarf)) = packaged.or_else(loose) else {
            self.missing.borrow_mut().insert(built);
            return None;
        };
        self.found.borrow_mut().insert(path, portable);
        Some(dwarf)
    }

    fn package(&self) -> Option<&(PathBuf, DwarfPackage<Reader>)> {
        let open = |path: PathBuf| {
            let file = ElfFile::read(&path).ok()?;
            let file = file.parse().ok()?;
            let empty = Reader::new(Arc::default(), gimli::LittleEndian);
            Some((
                path,
                DwarfPackage::load(|id| section(&file, id), empty).ok()?,
            ))
        };
        let names = |it: &PathBuf| [it.with_added_extension("dwp"), it.with_extension("dwp")];
        let find = || self.owners.iter().flat_map(names).find_map(open);
        self.package.get_or_init(find).as_ref()
    }
}
