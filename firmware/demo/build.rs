//! Links this package's kernels, and offers `kernel.ld` to those of other packages.

fn main() {
    println!("cargo::rerun-if-changed=kernel.ld");
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets this");
    println!("cargo::rustc-link-search={package}");
    for argument in ["-Tkernel.ld", "--no-pie", "--build-id=sha1"] {
        println!("cargo::rustc-link-arg={argument}");
    }
}
