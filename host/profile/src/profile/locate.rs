//! Finds the ELF file of each image, and checks that it is the one that ran.

use std::{
    cell::OnceCell,
    cmp::Reverse,
    path::{Path, PathBuf},
    rc::Rc,
};

use barepmc_wire::{Hello, Image};
use foldhash::HashMap;

use super::{
    notes::{Remembered, code_differs, digest, holds_driver},
    search::{Candidate, files_in},
};
use crate::elf::{Elf, ElfError, LinkAddress};

/// Where to look for ELF files, besides those that a recording remembers.
#[derive(Clone, Debug, Default)]
pub struct SymbolOptions {
    /// Files to try first, for the kernel and for other images.
    pub elfs: Vec<PathBuf>,
    /// Folders to search, with all that lies beneath them.
    pub search_roots: Vec<PathBuf>,
    /// Whether to use a file that is not the one that ran, with a warning.
    pub allow_mismatch: bool,
}

/// Why a recording cannot be given names.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by the messages")]
pub enum SymbolError {
    /// A file that was asked for is of no use.
    #[error("cannot use {}: {reason}", path.display())]
    Unusable { path: PathBuf, reason: ElfError },
    /// A search root does not exist.
    #[error("cannot search {}: it is not a folder", path.display())]
    NoFolder { path: PathBuf },
    /// A file is not the one that ran.
    #[error(
        "{} does not match the recording: {reason}\n\
         help: pass the file that ran with --elf, record again, or use --allow-mismatch",
        path.display()
    )]
    Mismatch { path: PathBuf, reason: String },
}

/// What was found for an image.
pub(super) struct Found {
    pub elf: Option<Rc<Elf>>,
    pub problem: Option<String>,
}

impl Found {
    pub fn nothing(problem: String) -> Self {
        let problem = Some(problem);
        Self { elf: None, problem }
    }

    fn file(elf: Rc<Elf>) -> Self {
        let problem = elf.symbols.stripped.then(|| {
            let path = elf.path.display();
            format!("{path} is stripped; pass the unstripped file with --elf to see function names")
        });
        let elf = Some(elf);
        Self { elf, problem }
    }
}

pub(super) struct Locator {
    options: SymbolOptions,
    given: Vec<Rc<Elf>>,
    opened: HashMap<PathBuf, Result<Rc<Elf>, String>>,
    under_roots: OnceCell<Vec<Candidate>>,
    beside_kernel: OnceCell<Vec<Candidate>>,
    kernel_path: Option<PathBuf>,
}

impl Locator {
    pub fn new(options: SymbolOptions) -> Result<Self, SymbolError> {
        if let Some(path) = options.search_roots.iter().find(|path| !path.is_dir()) {
            return Err(SymbolError::NoFolder { path: path.clone() });
        }
        let open = |path: &PathBuf| {
            let path = path.clone();
            let elf = Elf::open(&path).map(Rc::new);
            elf.map_err(|reason| SymbolError::Unusable { path, reason })
        };
        let given: Vec<_> = options.elfs.iter().map(open).collect::<Result<_, _>>()?;
        let opened = given.iter().map(|elf| (elf.path.clone(), Ok(elf.clone())));
        Ok(Self {
            opened: opened.collect(),
            given,
            options,
            under_roots: OnceCell::new(),
            beside_kernel: OnceCell::new(),
            kernel_path: None,
        })
    }

    /// The files that the user named.
    pub fn given(&self) -> &[Rc<Elf>] {
        &self.given
    }

    fn open(&mut self, path: &Path) -> Result<Rc<Elf>, String> {
        let open = || Elf::open(path).map(Rc::new).map_err(|why| why.to_string());
        let opened = self.opened.entry(path.to_owned()).or_insert_with(open);
        opened.clone()
    }

    fn under_roots(&self) -> &[Candidate] {
        let roots = self.options.search_roots.iter();
        (self.under_roots).get_or_init(|| roots.flat_map(|root| files_in(root, true)).collect())
    }

    fn mismatch(&self, elf: Rc<Elf>, reason: String) -> Result<Found, SymbolError> {
        let path = elf.path.clone();
        if !self.options.allow_mismatch {
            return Err(SymbolError::Mismatch { path, reason });
        }
        let path = path.display();
        let problem = format!("{path} does not match the recording ({reason}); names may be wrong");
        Ok(Found {
            elf: Some(elf),
            problem: Some(problem),
        })
    }

    /// Finds the kernel's file. `alone` says that the recording has no other image.
    pub fn kernel(
        &mut self,
        ran: &RunningKernel,
        remembered: &[Remembered],
        alone: bool,
    ) -> Result<Found, SymbolError> {
        let mut found = self.choose_kernel(ran, remembered, alone)?;
        // Kernels are converted for Multiboot loaders, which take only ELF32.
        let is_converted = |elf: &&Rc<Elf>| elf.word == 4 && ran.hello.pointer_bytes == 8;
        if let Some(elf) = found.elf.as_ref().filter(is_converted) {
            found.problem.get_or_insert(format!(
                "{} is a 32-bit copy of a 64-bit kernel, so callers may be missing and its disassembly is wrong; pass the original with --elf",
                elf.path.display()
            ));
        }
        self.kernel_path = found.elf.as_ref().map(|elf| elf.path.clone());
        Ok(found)
    }

    fn choose_kernel(
        &mut self,
        ran: &RunningKernel,
        remembered: &[Remembered],
        alone: bool,
    ) -> Result<Found, SymbolError> {
        let has_driver = |elf: &Rc<Elf>| elf.symbols.code_anchor.is_some();
        let fits = |elf: &Rc<Elf>| ran.differs_from(elf, remembered).is_none();
        let best = |files: &[Rc<Elf>]| {
            let kernels = files.iter().filter(|elf| has_driver(elf));
            kernels.min_by_key(|elf| !fits(elf)).cloned()
        };

        let mut files = self.given.clone();
        let mut chosen = best(&files);
        let mut unreadable = None;
        if chosen.is_none() {
            for (index, (path, _)) in remembered.iter().enumerate() {
                match self.open(path) {
                    Ok(elf) => files.push(elf),
                    Err(why) if index == 0 => unreadable = Some((path.display(), why)),
                    Err(_) => {}
                }
            }
            chosen = best(&files);
            if !chosen.as_ref().is_some_and(fits) {
                let may_fit = |id: &[u8]| ran.build_id().is_empty() || id == ran.build_id();
                let searched = (self.under_roots().iter())
                    .filter(|file| file.build_id().is_some_and(may_fit))
                    .filter_map(|file| Elf::open(&file.path).ok().map(Rc::new))
                    .find(|elf| has_driver(elf) && fits(elf));
                chosen = searched.or(chosen);
            }
        }
        let stripped = || files.iter().find(|elf| elf.symbols.stripped && fits(elf));
        let only_choice = || self.given.first().filter(|_| alone);
        let Some(elf) = chosen.as_ref().or_else(stripped).or_else(only_choice) else {
            let why = match unreadable {
                Some((path, why)) => format!("cannot use {path}: {why}"),
                None => "the kernel's ELF file is not known".to_owned(),
            };
            let advice = "pass it with --elf to see function names";
            return Ok(Found::nothing(format!("{why}; {advice}")));
        };
        match ran.differs_from(elf, remembered) {
            Some(reason) => self.mismatch(elf.clone(), reason),
            None => Ok(Found::file(elf.clone())),
        }
    }

    /// Finds the file of an image other than the kernel: by build id, then by name.
    pub fn image(
        &mut self,
        image: &Image,
        remembered: &[Remembered],
    ) -> Result<Found, SymbolError> {
        let named = self.given.iter().map(|elf| &elf.path);
        let named = named.chain(remembered.iter().map(|(path, _)| path));
        let named: Vec<_> = named.cloned().map(Candidate::new).collect();
        let beside = self.beside_kernel.get_or_init(|| {
            let folder = self.kernel_path.as_deref().and_then(Path::parent);
            folder.map_or_else(Vec::new, |folder| files_in(folder, false))
        });
        let places = || [&named[..], beside, self.under_roots()].into_iter();
        let same_build = |file: &&Candidate| file.build_id() == Some(&image.build_id);
        let by_id = places().flatten().filter(|_| !image.build_id.is_empty());
        let by_id: Vec<_> = by_id.filter(same_build).map(|it| it.path.clone()).collect();
        let by_name = places().find_map(|files| {
            let alike = files.iter().filter(|file| file.likeness(&image.name) > 0);
            let rank =
                |it: &&Candidate| (it.build_id().is_none(), Reverse(it.likeness(&image.name)));
            alike.min_by_key(rank).map(|file| file.path.clone())
        });

        let copies = by_id.iter().filter_map(|path| self.open(path).ok());
        if let Some(elf) = copies.min_by_key(|elf| (elf.symbols.stripped, !elf.has_lines())) {
            return Ok(Found::file(elf));
        }
        let name = &image.name;
        let Some(path) = by_name else {
            let advice = "pass it with --elf, or its folder with --search-root";
            let problem = format!("found no ELF file for the image `{name}`; {advice}");
            return Ok(Found::nothing(problem));
        };
        let elf = match self.open(&path) {
            Ok(elf) => elf,
            Err(why) => {
                let path = path.display();
                let problem = format!("cannot use {path} for the image `{name}`: {why}");
                return Ok(Found::nothing(problem));
            }
        };
        let rebuilt = |(it, was): &Remembered| *it == path && code_differs(was, &digest(&elf));
        if let Some(reason) = other_build(&image.build_id, &elf) {
            self.mismatch(elf, reason)
        } else if remembered.iter().any(rebuilt) {
            self.mismatch(elf, REBUILT.to_owned())
        } else {
            Ok(Found::file(elf))
        }
    }
}

const REBUILT: &str = "its code differs from that of the file that was recorded";

fn other_build(ran: &[u8], elf: &Elf) -> Option<String> {
    let hex = |id: &[u8]| match id {
        [] => "missing".to_owned(),
        _ => id.iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    (!ran.is_empty() && ran != elf.build_id).then(|| {
        let (found, ran) = (hex(&elf.build_id), hex(ran));
        format!("its build id is {found}, and that of the code that ran is {ran}")
    })
}

/// What the stream says of the kernel.
pub(super) struct RunningKernel<'a> {
    pub hello: &'a Hello,
    pub image: Option<&'a Image>,
}

impl RunningKernel<'_> {
    fn build_id(&self) -> &[u8] {
        self.image.map_or(&[], |image| &image.build_id)
    }

    /// What was added to the addresses in `elf`.
    pub fn load_offset(&self, elf: &Elf) -> u64 {
        match (elf.symbols.code_anchor, self.image) {
            (Some(anchor), _) => self.hello.code_anchor.wrapping_sub(anchor),
            (None, Some(image)) if image.end != 0 && !self.lies_unmoved_in(elf) => {
                image.start.wrapping_sub(elf.extent().start)
            }
            (None, _) => 0,
        }
    }

    fn lies_unmoved_in(&self, elf: &Elf) -> bool {
        elf.is_code(LinkAddress(self.hello.code_anchor))
    }

    /// Why `elf` cannot be this kernel.
    fn differs_from(&self, elf: &Elf, remembered: &[Remembered]) -> Option<String> {
        if elf.symbols.code_anchor.is_none() && !elf.symbols.stripped {
            return Some("it does not hold the barepmc driver".to_owned());
        }
        if let Some(reason) = other_build(self.build_id(), elf) {
            return Some(reason);
        }
        let offset = self.load_offset(elf);
        let data = elf.symbols.data_anchor.map(|at| at.wrapping_add(offset));
        if data.is_some_and(|data| data != self.hello.data_anchor) {
            return Some(
                "its code and data lie at another distance than in the kernel that ran".into(),
            );
        }
        if !self.build_id().is_empty() {
            return None;
        }
        let digest = digest(elf);
        let was_kernel = |(path, was): &&Remembered| holds_driver(was) || *path == elf.path;
        let mut kernels = remembered.iter().filter(was_kernel).peekable();
        let rebuilt =
            kernels.peek().is_some() && kernels.all(|(_, was)| code_differs(was, &digest));
        rebuilt.then(|| REBUILT.to_owned())
    }
}
