//! Links the kernel where a Multiboot loader can put it.

fn main() {
    println!("cargo::rerun-if-changed=kernel.ld");
    println!(
        "cargo::rustc-link-arg=-T{}/kernel.ld",
        env!("CARGO_MANIFEST_DIR")
    );
}
