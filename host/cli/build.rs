//! Compiles the emulated PMU's QEMU plugin, so that the tool carries it wherever it is installed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn var(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn main() {
    let sources = PathBuf::from(var("CARGO_MANIFEST_DIR")).join("../../qemu/src");
    println!("cargo::rerun-if-changed={}", sources.display());

    let mut rustc = Command::new(var("RUSTC"));
    rustc
        .arg(sources.join("lib.rs"))
        .args(["--crate-name=barepmc_vpmu", "--crate-type=cdylib"])
        .args(["--edition=2024", "--cap-lints=allow", "--target"])
        .arg(var("TARGET"))
        // The plugin runs for every block of the guest, so even a debug build optimises it.
        .args(["-Copt-level=3", "-Ccodegen-units=1", "-Cstrip=symbols"])
        .args(["-Cpanic=abort", r#"--cfg=feature="plugin""#, "-o"])
        .arg(PathBuf::from(var("OUT_DIR")).join("plugin"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if var("CARGO_CFG_TARGET_OS") == "macos" {
        // QEMU supplies the plugin interface when it loads the library.
        rustc.arg("-Clink-arg=-Wl,-undefined,dynamic_lookup");
    }
    let status = rustc.status().expect("cannot run rustc");
    assert!(status.success(), "the QEMU plugin did not compile");
}
