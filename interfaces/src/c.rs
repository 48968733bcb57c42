//! A C header's interface, as gcc understands it at both widths: from its macros and its DWARF.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail};
use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian, UnitOffset};
use object::{Object, ObjectSection};

use crate::listing::Listing;
use crate::output;

const PREFIX: &str = "barepmc_";
/// Begins the name of a variable that points to a function, which DWARF would otherwise leave out.
const POINTER_TO: &str = "pointer_to_";
/// Only the library makes these, and it lends them one at a time, so they may grow.
const LENT: [&str; 1] = ["barepmc_overflow"];
/// Room for later fields.
const RESERVED: &str = "reserved";
const WIDTHS: [(&str, &str); 2] = [("x86_64", "-m64"), ("i686", "-m32")];

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

struct Types<'a>(gimli::UnitRef<'a, Bytes<'a>>);

fn number(entry: &Entry, attribute: DwAt) -> Option<i128> {
    match entry.attr_value(attribute)? {
        AttributeValue::Sdata(signed) => Some(signed.into()),
        other => other.udata_value().map(Into::into),
    }
}

impl<'a> Types<'a> {
    fn children(&self, of: Option<UnitOffset>) -> anyhow::Result<Vec<Entry<'a>>> {
        let mut tree = self.0.entries_tree(of)?;
        let mut children = tree.root()?.children();
        let mut entries = Vec::new();
        while let Some(child) = children.next()? {
            entries.push(child.entry().clone());
        }
        Ok(entries)
    }

    fn name(&self, entry: &Entry<'a>) -> String {
        let name = entry.attr_value(gimli::DW_AT_name);
        let name = name.and_then(|name| self.0.attr_string(name).ok());
        name.map_or_else(String::new, |name| name.to_string_lossy().into())
    }

    fn type_of(&self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        match entry.attr_value(gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => self.0.entry(offset).ok(),
            _ => None,
        }
    }

    /// Spells the type of `entry`, to be read from right to left. A typedef and the struct or enum
    /// of the same name are one type.
    fn spell(&self, entry: &Entry<'a>) -> anyhow::Result<String> {
        let Some(of) = self.type_of(entry) else {
            return Ok("void".into());
        };
        let parts = |word: &dyn Fn(&Entry<'a>) -> anyhow::Result<String>| {
            let children = self.children(Some(of.offset()))?;
            let words: anyhow::Result<Vec<_>> = children.iter().map(word).collect();
            words.map(|words| words.join(", "))
        };
        let length = |range: &Entry| {
            let last = number(range, gimli::DW_AT_upper_bound);
            Ok(last.map_or_else(String::new, |last| (last + 1).to_string()))
        };
        Ok(match of.tag() {
            gimli::DW_TAG_pointer_type => format!("{} *", self.spell(&of)?),
            gimli::DW_TAG_const_type => format!("{} const", self.spell(&of)?),
            gimli::DW_TAG_array_type => format!("{}[{}]", self.spell(&of)?, parts(&length)?),
            gimli::DW_TAG_subroutine_type => {
                let parameters = parts(&|parameter| self.spell(parameter))?;
                format!("{} ({parameters})", self.spell(&of)?)
            }
            _ if of.has_attr(gimli::DW_AT_name) => self.name(&of),
            other => bail!("cannot list a type of the kind {other}"),
        })
    }

    fn size(&self, entry: &Entry<'a>) -> anyhow::Result<i128> {
        if let Some(size) = number(entry, gimli::DW_AT_byte_size) {
            return Ok(size);
        }
        let mut size = self.size(&self.type_of(entry).context("a type has no size")?)?;
        if entry.tag() == gimli::DW_TAG_array_type {
            for range in self.children(Some(entry.offset()))? {
                size *= number(&range, gimli::DW_AT_upper_bound).map_or(0, |last| last + 1);
            }
        }
        Ok(size)
    }

    /// A struct that is passed with its size may grow, but not into padding that old callers left
    /// undefined.
    fn list_struct(
        &self,
        entry: &Entry<'a>,
        may_grow: bool,
        width: &str,
        listing: &mut Listing,
    ) -> anyhow::Result<()> {
        let (name, size) = (self.name(entry), self.size(entry)?);
        let subject = format!("struct {name}");
        if let Some(alignment) = number(entry, gimli::DW_AT_alignment) {
            listing.describe(&subject, [format!("{width} aligned to {alignment}")]);
        }
        listing.describe(
            &subject,
            (!may_grow).then(|| format!("{width} size {size}")),
        );
        let mut padding = Vec::new();
        let mut end = 0;
        for field in self.children(Some(entry.offset()))? {
            let offset = number(&field, gimli::DW_AT_data_member_location);
            let offset = offset.context("cannot list a bit field")?;
            let line = format!("{name}.{}: {}", self.name(&field), self.spell(&field)?);
            if self.name(&field) != RESERVED {
                listing.describe(&line, [format!("{width} at {offset}")]);
            }
            padding.push(end..offset);
            end = offset + self.size(&field)?;
        }
        padding.push(end..size);
        padding.retain(|gap| may_grow && !gap.is_empty());
        let padding = padding.iter().map(|gap| format!("{width} padding {gap:?}"));
        listing.describe(&subject, padding);
        Ok(())
    }

    fn list(&self, width: &str, listing: &mut Listing) -> anyhow::Result<()> {
        let entries = self.children(None)?;
        let named = |tag: DwTag, prefix| {
            let tagged = entries.iter().filter(move |entry| entry.tag() == tag);
            let named = tagged.map(|entry| (self.name(entry), entry));
            named.filter(move |(name, _)| name.starts_with(prefix))
        };
        let mut sized_calls = String::new();
        for (name, pointer) in named(gimli::DW_TAG_variable, POINTER_TO) {
            let signature = self.spell(pointer)?;
            let (name, signature) = (&name[POINTER_TO.len()..], signature.trim_end_matches(" *"));
            listing.state(format!("{name}: {signature}"));
            if name.ends_with("_sized") {
                sized_calls += signature;
            }
        }
        for (name, entry) in named(gimli::DW_TAG_typedef, PREFIX) {
            listing.state(format!("typedef {name}: {}", self.spell(entry)?));
        }
        for (name, entry) in named(gimli::DW_TAG_enumeration_type, PREFIX) {
            let size = format!("{width} size {}", self.size(entry)?);
            listing.describe(&format!("enum {name}"), [size]);
            for member in self.children(Some(entry.offset()))? {
                let value = number(&member, gimli::DW_AT_const_value).context("no value")?;
                listing.state(format!("{name}.{} = {value}", self.name(&member)));
            }
        }
        for (name, entry) in named(gimli::DW_TAG_structure_type, PREFIX) {
            if !entry.has_attr(gimli::DW_AT_declaration) {
                let may_grow =
                    LENT.contains(&&*name) || sized_calls.contains(&format!("{name} const *"));
                self.list_struct(entry, may_grow, width, listing)?;
            }
        }
        Ok(())
    }
}

fn gcc(width: &str) -> Command {
    let mut gcc = Command::new("gcc");
    gcc.args([width, "-std=gnu11", "-ffreestanding", "-xc"]);
    gcc
}

/// A program that has a pointer to each function of `header`.
fn pointers(header: &Path, width: &str, folder: &Path) -> anyhow::Result<String> {
    let prototypes = folder.join("prototypes");
    output(
        gcc(width)
            .args(["-fsyntax-only", "-aux-info"])
            .arg(&prototypes)
            .arg(header),
    )?;
    let prototypes = fs::read_to_string(prototypes)?;
    let names = prototypes.lines().filter_map(|line| {
        let (_, prototype) = line.split_once("*/")?;
        prototype.split_once(" (")?.0.rsplit([' ', '*']).next()
    });
    let pointer = |name| format!("__typeof__({name}) *{POINTER_TO}{name};\n");
    Ok(names.map(pointer).collect())
}

pub fn list(header: &Path) -> anyhow::Result<Listing> {
    let folder = tempfile::tempdir()?;
    let (source, program) = (folder.path().join("all.c"), folder.path().join("all"));
    let mut listing = Listing::default();
    for (width, flag) in WIDTHS {
        let macros = output(gcc(flag).args(["-E", "-dM"]).arg(header))?;
        let ours = format!("#define {}", PREFIX.to_uppercase());
        let mut macros: Vec<_> = macros
            .lines()
            .filter(|line| line.starts_with(&ours))
            .collect();
        macros.retain(|line| !line.trim_end().ends_with("_H"));
        macros.sort_unstable();
        macros
            .into_iter()
            .for_each(|line| listing.state(line.trim_end()));

        fs::write(&source, pointers(header, flag, folder.path())?)?;
        // Linked, so that the DWARF needs no relocation.
        let mut link = gcc(flag);
        link.args(["-g", "-gz=none", "-fno-eliminate-unused-debug-types"]);
        link.args(["-nostdlib", "-shared", "-include"]).arg(header);
        output(link.arg(&source).arg("-o").arg(&program))?;
        let bytes = fs::read(&program)?;
        let file = object::File::parse(&*bytes)?;
        let dwarf = gimli::Dwarf::load(|id| {
            let section = file.section_by_name(id.name());
            let data = section.map_or(Ok(&[][..]), |section| section.data());
            data.map(|data| Bytes::new(data, LittleEndian))
        })?;
        let unit = dwarf.unit(dwarf.units().next()?.context("gcc wrote no DWARF")?)?;
        Types(unit.unit_ref(&dwarf)).list(width, &mut listing)?;
    }
    Ok(listing)
}
