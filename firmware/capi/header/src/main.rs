//! Prints the C interface's header.

use std::{error::Error, io, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let capi = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let header = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(capi.join("cbindgen.toml"))?)
        .with_src(capi.join("src/lib.rs"))
        .generate()?;
    header.write(io::stdout());
    Ok(())
}
