//! The hardware that says more of an event than that a counter overflowed.
//!
//! An overflow's NMI comes some instructions after its event, and says nothing of the data. Three
//! facilities do better. Only a kernel that calls [`Setup::detail`](crate::Setup::detail) links them.
//!
//! | File | Job |
//! |---|---|
//! | `findings` | What PEBS and IBS report, in one form |
//! | `changes` | Changing registers that others share, and putting them back |
//! | `lbr` | Last branch records: the sources and targets of the latest branches |
//! | `pebs_record`, `pebs` | Intel's precise event-based sampling: the CPU writes a record at the event |
//! | `pebs_events` | The events that each Intel part can sample so |
//! | `ibs_op`, `ibs` | AMD's instruction-based sampling: the CPU follows one operation in every N |
//! | `facilities` | Which of these a CPU has, and which of them an event needs |

mod changes;
mod facilities;
mod findings;
mod ibs;
mod ibs_op;
mod lbr;
mod pebs;
mod pebs_events;
mod pebs_record;

pub(crate) use self::{
    changes::Changes,
    facilities::Facilities,
    findings::Findings,
    ibs::Ibs,
    lbr::{Branch, Lbr},
    pebs::{Outcome, Pebs},
    pebs_record::DebugStore,
};
