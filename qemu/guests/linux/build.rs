//! Links at a fixed address, since nothing applies this program's relocations.

fn main() {
    println!("cargo::rustc-link-arg=--no-pie");
}
