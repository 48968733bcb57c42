//! Plain listings of sampled addresses for scripts, with tabs between the fields.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use crate::profile::{EventProfile, Profile};

/// Writes a line for each sampled address: the address, the function that holds it, that function's
/// start and end, the samples, and the image. Addresses are those of the ELF file.
pub fn write(profile: &Profile, event: &EventProfile, out: &mut dyn Write) -> io::Result<()> {
    let catalog = &*profile.catalog;
    let mut sampled = BTreeMap::new();
    for (stack, weight) in event.stacks() {
        let site = catalog.leaf(stack);
        let entry = sampled.entry((site.binary, site.address));
        entry.or_insert((site, 0)).1 += weight;
    }
    for (site, samples) in sampled.into_values() {
        let name = &catalog[site.frames[0].function].name;
        let bounds = catalog.symbol(site).map_or(0..0, |it| it.addresses.clone());
        let (address, start, end) = (site.address.0, bounds.start, bounds.end);
        let image = catalog.binary_name(site.binary);
        writeln!(
            out,
            "{address:#x}\t{name}\t{start:#x}\t{end:#x}\t{samples}\t{image}"
        )?;
    }
    Ok(())
}

/// Writes a paragraph for each distinct stack: its samples, then a line for each frame from the
/// innermost, with address, function, `FILE:LINE` and image. Inlined frames share an address.
pub fn write_chains(
    profile: &Profile,
    event: &EventProfile,
    out: &mut dyn Write,
) -> io::Result<()> {
    let catalog = &*profile.catalog;
    for (stack, samples) in event.stacks() {
        writeln!(out, "{samples}")?;
        for site in catalog[stack].sites.iter().rev().map(|&it| &catalog[it]) {
            let (address, image) = (site.address.0, catalog.binary_name(site.binary));
            for frame in site.frames.iter().rev() {
                let name = &catalog[frame.function].name;
                let (file, line) = (
                    frame.file.as_deref().unwrap_or("??"),
                    frame.line.unwrap_or(0),
                );
                writeln!(out, "\t{address:#x}\t{name}\t{file}:{line}\t{image}")?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
