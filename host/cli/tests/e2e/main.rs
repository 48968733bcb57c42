//! Tests that run the built tool as a user would, a module for each topic.

mod budgets;
mod check;
mod costs;
mod docs;
mod dump;
mod exports;
mod exports_of_demo;
mod image;
mod json;
mod list;
mod pmcstat;
mod reports;
mod run;
mod support;

mod attach;
mod emulated_pmu;
mod examples;
mod installed;
mod linux;
mod machines;
mod record;
mod stat;
mod top;
mod usage;
mod workloads;
