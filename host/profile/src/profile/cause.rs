//! Puts the instruction that caused a sample's event in the place of the interrupted one.
//!
//! The callers were found from the NMI's own address, some instructions later. By then the function
//! of the cause may have called another, or returned.

use barepmc_wire::Cause;

use super::{
    Flaws, SiteKind,
    callers::Space,
    flow::{Outlines, Running},
};

/// A site's kind and run-time address.
pub(super) type Step = (SiteKind, u64);

/// How many of the innermost frames may be the caller of a function that has returned.
const NEAREST_CALLERS: usize = 4;

/// The site of a cause. Without the code, the end of an instruction is only the start of the next.
pub(super) fn locate(space: &Space, outlines: &mut Outlines, cause: Cause, address: u64) -> Step {
    let start = match cause {
        Cause::Start => Some(address),
        Cause::End => outlines.instruction_before(space, address),
        Cause::Next => None,
    };
    start.map_or((SiteKind::AfterCause, address), |it| (SiteKind::Cause, it))
}

pub(super) fn has_callers(frames: &[Step]) -> bool {
    frames.iter().skip(1).any(|it| it.0 != SiteKind::Truncated)
}

/// Makes `cause` the innermost of `frames`, which go from the interrupted instruction outwards.
pub(super) fn fit(
    space: &Space,
    outlines: &mut Outlines,
    cause: Step,
    frames: &mut Vec<Step>,
    flaws: &mut Flaws,
) {
    if !fit_by_code(space, outlines, cause, frames) {
        // The interrupted function may be a caller of the cause's, or only a callee of one.
        frames.splice(..1, [cause, (SiteKind::Missing, 0)]);
        (flaws.missing_caller, flaws.outran_cause) = (true, true);
        frames.dedup_by(|a, b| a.0 == SiteKind::Missing && b.0 == SiteKind::Missing);
    }
    flaws.missing_caller &= frames.iter().any(|it| it.0 == SiteKind::Missing);
}

/// As [`fit`], if the code shows how. Otherwise `frames` are left as they are.
pub(super) fn fit_by_code(
    space: &Space,
    outlines: &mut Outlines,
    cause: Step,
    frames: &mut Vec<Step>,
) -> bool {
    let function_of = |&(kind, address): &Step| {
        let within = address.wrapping_sub(kind.is_return().into());
        kind.marker().is_none().then(|| space.function_at(within))?
    };
    let has_callers = has_callers(frames);
    let Some(function) = space.function_at(cause.1).filter(|_| has_callers) else {
        // Without names, nothing shows that the function has changed.
        let is_alike = |it: &Step| (space.place)(it.1) == (space.place)(cause.1);
        let fits = !has_callers || is_alike(&frames[0]);
        if fits {
            frames.splice(..frames.len().min(1), [cause]);
        }
        return fits;
    };
    let is_its_frame =
        |it: &Step| function_of(it).is_some_and(|it| it.shares_frame_with(&function));
    if let Some(depth) = frames.iter().position(is_its_frame) {
        frames.splice(..=depth, [cause]);
        return true;
    }
    let mut nearest = frames.iter().take(NEAREST_CALLERS).enumerate();
    let caller = nearest.find_map(|(depth, frame)| {
        let call = call_of(outlines, &function, &function_of(frame)?, frame.1)?;
        Some((depth, call))
    });
    if let Some((depth, call)) = caller {
        frames.splice(..=depth, [cause, call]);
    }
    caller.is_some()
}

/// The direct call of `callee` from which `caller` has come to `reached`.
fn call_of(
    outlines: &mut Outlines,
    callee: &Running,
    caller: &Running,
    reached: u64,
) -> Option<Step> {
    let outline = outlines.of(caller);
    let is_to_callee = |call: &&(u64, u64)| {
        caller.place == callee.place && call.1 == callee.symbol.addresses.start
    };
    let returns = outline.calls.iter().filter(is_to_callee);
    let returns = returns.map(|call| call.0.wrapping_add(caller.place.load_offset));
    // With none before it, a loop has led back from the last.
    let before = returns.clone().rfind(|&it| it <= reached);
    let address = before.or_else(|| returns.clone().next_back())?;
    let is_certain = address == reached || returns.count() == 1;
    let kind = match is_certain {
        true => SiteKind::Return,
        false => SiteKind::SomeReturn,
    };
    Some((kind, address))
}
