//! The nodes that a sample has below its instruction: its cause, the last branches and its data.

use barepmc_wire::{Access, Cause, NodeKind, Prediction};

use super::Recorder;
use crate::unwind::{Frame, Loaded};

/// How far below the stack pointer code may write: a push, or the System V red zone.
const RED_ZONE: u64 = 128;

/// What a source knows of a sample beyond the registers. All addresses are as the CPU saw them.
#[derive(Clone, Debug, Default)]
pub struct RawDetail {
    /// Whether to mark the sample's instruction as the cause of its event.
    pub is_cause: bool,
    /// The source, the target and the prediction of each of the last branches, from the newest.
    pub branches: Vec<(u64, u64, Prediction)>,
    /// The load or store, and its address. The recorder finds out whether that is on the stack.
    pub access: Option<(Access, u64)>,
}

impl Recorder {
    /// Adds `detail` to `nodes`, which end with the innermost of `frames`.
    pub(super) fn add_detail(
        &self,
        nodes: &mut Vec<(NodeKind, u64)>,
        detail: &RawDetail,
        frames: &[Frame],
    ) {
        if let Some(&(NodeKind::Interrupted, address)) = nodes.last().filter(|_| detail.is_cause) {
            nodes.push((NodeKind::Cause(Cause::Start), address));
        }
        let running = frames[0].file.as_ref().filter(|it| it.is_kernel);
        let kernel = running.or(self.spaces.kernel.first());
        let written = |address| match (kernel, self.spaces.matcher.files.first()) {
            (Some(kernel), _) => as_written(address, kernel, self.kernel_offset.unwrap_or(0)),
            // A loader may have its own code and data where the kernel will lie.
            (None, Some(to_come)) if to_come.extent().contains(&address) => None,
            (None, _) => Some(address),
        };
        for &(from, to, prediction) in &detail.branches {
            // Readers take the branches for consecutive ones.
            let Some((from, to)) = written(from).zip(written(to)) else {
                break;
            };
            nodes.extend([
                (NodeKind::BranchFrom(prediction), from),
                (NodeKind::BranchTo, to),
            ]);
        }
        if let Some((mut access, address)) = detail.access {
            access.is_on_stack = is_on_stack(address, frames);
            nodes.push((NodeKind::Access, access.pack().into()));
            nodes.extend(written(address).map(|it| (NodeKind::DataAddress, it)));
        }
    }
}

/// An address as the stream gives it. The stream has the kernel at `stream_offset`, wherever it now
/// runs. So an address that lies there, and is no longer the kernel's, cannot be given.
fn as_written(address: u64, kernel: &Loaded, stream_offset: u64) -> Option<u64> {
    if kernel.extent().contains(&address) {
        return Some(kernel.link_address(address).0.wrapping_add(stream_offset));
    }
    // A kernel that starts out in the lower half already reaches its data in the upper.
    let is_boot_alias = kernel.extent().end >> 63 < address >> 63;
    let seems_kernels = (kernel.elf.extent()).contains(&address.wrapping_sub(stream_offset));
    (is_boot_alias || !seems_kernels).then_some(address)
}

/// Whether `address` lies in one of the frames that were found before the first change of stacks.
fn is_on_stack(address: u64, frames: &[Frame]) -> bool {
    let Some(innermost) = frames[0].stack_pointer else {
        return false;
    };
    let callers = frames[1..].iter().take_while(|frame| frame.is_return);
    let mut top = innermost;
    for caller in callers.map_while(|frame| frame.stack_pointer) {
        // A call that moves to another stack looks like one with a huge frame.
        const LARGEST_FRAME: u64 = 1 << 20;
        if caller.wrapping_sub(top) > LARGEST_FRAME {
            break;
        }
        top = caller;
    }
    // A pop or a return reads at the stack pointer, even where no caller is known.
    (innermost.saturating_sub(RED_ZONE)..top.max(innermost.saturating_add(1))).contains(&address)
}
