//! Samples in detail: PEBS, IBS and the last branch records as sources beside the counters.
//!
//! `pmu/detail/` drives their registers. This decides when, and turns what they report into samples. On a
//! CPU that samples any event in detail, it looks for the overflows of all events, in place of step 3 of
//! the NMI handler.
//!
//! | File | Job |
//! |---|---|
//! | `machine` | The kernel and the hardware, behind a trait object |
//! | `landmarks` | The ring of an instruction of which only the address is known |
//! | `sources` | One CPU's sources: starting them, and stopping them |
//! | `record` | Writing a sample with its detail to the ring |
//! | `overflows` | The NMI's part: finding what each source has, and arming it again |
//! | `check` | What a measurement may ask, and the default periods |
//! | `sampler` | All CPUs' sources, as the `Extension` that the rest of the driver calls |

mod check;
mod landmarks;
mod machine;
mod overflows;
mod record;
mod sampler;
mod sources;

pub(crate) use sampler::Sampler;
