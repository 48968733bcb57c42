//! The stream.
#![no_std]
