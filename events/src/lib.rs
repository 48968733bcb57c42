//! Event tables.
#![no_std]
