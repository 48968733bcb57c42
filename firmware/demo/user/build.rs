//! Links the program so that the kernel can load it at any address.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // 32-bit code is compiled for a fixed address, so its text needs relocating too.
    for argument in [
        "--pie",
        "-znotext",
        "--no-dynamic-linker",
        "--build-id=sha1",
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
