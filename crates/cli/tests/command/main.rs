//! Runs the `forebay` binary as a user would.

mod api;
mod bad_input;
mod filters;
mod folders;
mod formats;
mod output;
mod outside_data;
mod page;
mod report;
mod run;
mod shapes;
mod sort;
mod tables;
