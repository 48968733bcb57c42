//! The branch predictor: two-bit counters, last targets, and a stack of return addresses.

use super::instruction::Branch;

const DIRECTIONS: usize = 16384;
const TARGETS: usize = 512;
const RETURNS: usize = 16;
const WEAKLY_NOT_TAKEN: u8 = 1;

/// What became of a branch.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub taken: bool,
    pub mispredicted: bool,
}

pub struct Predictor {
    directions: Box<[u8; DIRECTIONS]>,
    targets: Box<[u64; TARGETS]>,
    /// A ring, so deep recursion overwrites the oldest entries.
    returns: [u64; RETURNS],
    top: usize,
}

/// QEMU shares a translation among all mappings of a page, so the address that it reports for a
/// block can be trusted only within the page.
fn same_place(a: u64, b: u64) -> bool {
    (a ^ b) & 0xFFF == 0
}

impl Predictor {
    pub fn new() -> Self {
        Self {
            directions: Box::new([WEAKLY_NOT_TAKEN; DIRECTIONS]),
            targets: Box::new([0; TARGETS]),
            returns: [0; RETURNS],
            top: 0,
        }
    }

    /// Learns that the branch ending at `end` continued at `destination`.
    pub fn resolve(&mut self, branch: Branch, end: u64, destination: u64) -> Outcome {
        if matches!(branch, Branch::Call | Branch::IndirectCall) {
            self.top = (self.top + 1) % RETURNS;
            self.returns[self.top] = end;
        }
        let taken = branch != Branch::Conditional || !same_place(end, destination);
        let mispredicted = match branch {
            Branch::Jump | Branch::Call => false,
            Branch::Conditional => {
                let confidence = &mut self.directions[end as usize % DIRECTIONS];
                let predicted = *confidence > WEAKLY_NOT_TAKEN;
                *confidence = match taken {
                    true => (*confidence + 1).min(3),
                    false => confidence.saturating_sub(1),
                };
                predicted != taken
            }
            Branch::IndirectJump | Branch::IndirectCall => {
                let last = &mut self.targets[end as usize % TARGETS];
                std::mem::replace(last, destination) != destination
            }
            Branch::Return => {
                let predicted = self.returns[self.top];
                self.top = (self.top + RETURNS - 1) % RETURNS;
                !same_place(predicted, destination)
            }
        };
        Outcome {
            taken,
            mispredicted,
        }
    }
}
