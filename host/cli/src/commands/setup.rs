//! `barepmc setup`.

use crate::qemu;

const EXAMPLES: &str = "\
Examples:
  barepmc setup && barepmc record --demo mix
  BAREPMC_CACHE=/opt/barepmc-cache barepmc setup";

/// Fetch a QEMU that can run the emulated PMU, unless there is one
///
/// On Debian, Ubuntu and their relatives on x86_64, it unpacks Debian's QEMU into the cache folder.
/// That needs no privileges, and changes no system package. BAREPMC_DEBIAN_MIRROR names another
/// mirror. Elsewhere it says how to build QEMU.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    qemu::set_up()
}
