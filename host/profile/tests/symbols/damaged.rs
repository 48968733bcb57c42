//! A damaged ELF file is refused or gives poor names, and never panics or loses a sample.

use std::{fs, io};

use barepmc_profile::internal::{
    Profile, SymbolOptions,
    analysis::{Subject, View},
    format::{addresses as by_address, callgrind, gprof, listing, perf},
};

use crate::{
    addresses, compile,
    images::{FIXED, stream},
    profile, with_elfs,
};

const COPIES: u64 = 100;

fn write_everything(profile: &Profile) -> io::Result<()> {
    let (event, out) = (&profile.events[0], &mut io::sink());
    for function in profile.annotate(event, Subject::Hottest(0.0)) {
        listing::write_text(&function, event.samples, true, &mut Default::default(), out)?;
    }
    gprof::files(profile);
    by_address::write(profile, event, out)?;
    callgrind::write(profile, Default::default(), out)?;
    perf::write(profile, out)
}

#[test]
fn damaged_files_keep_every_sample() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = compile(
        "kernel.c",
        &format!("{FIXED} -Wl,-n"),
        folder.path().join("kernel"),
    );
    let module = compile("kernel.c", "-g -gz -c", folder.path().join("module"));
    let (at, mut stream) = (addresses(&kernel), stream(&kernel, 0));
    stream.map("copy", 0x1000, 0x2000);
    for offset in 0..32 {
        stream.sample(&[at["_start"] + offset, at["work"] + offset], 1);
        stream.sample(&[0x1040 + offset, 0x1010 + offset], 1);
    }
    let (recording, copy) = (stream.load(), folder.path().join("copy"));
    let originals = [kernel, module].map(|path| fs::read(path).unwrap());

    let mut read = 0;
    for seed in 0..COPIES {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = originals[seed as usize % 2].clone();
        for _ in 0..random.u32(1..8) {
            // Whole fields of ones or zeros find the overflows that single bytes do not.
            let length = 1 << random.u32(..4);
            let start = random.usize(..bytes.len() / length) * length;
            bytes[start..start + length].fill([0, 0xFF, random.u8(..)][random.usize(..3)]);
        }
        fs::write(&copy, bytes).unwrap();
        let options = SymbolOptions {
            allow_mismatch: true,
            ..with_elfs(&[&copy])
        };
        let Ok(profile) = profile(&recording, options) else {
            continue;
        };
        read += 1;
        let chains = profile.chains(&profile.events[0], View::default());
        assert_eq!(chains.samples(), 164, "seed {seed}");
        write_everything(&profile).unwrap();
    }
    assert!(read > COPIES / 2, "only {read} copies could be read");
}
