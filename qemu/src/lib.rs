//! The emulated PMU.
