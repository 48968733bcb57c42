//! Tests that run the built tool as a user would, a module for each topic.

mod support;

mod usage;
