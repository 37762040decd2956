//! Runs the `forebay` binary as a user would.

mod api;
mod bad_input;
mod filters;
mod folders;
mod formats;
mod joined_files;
mod output;
mod output_formats;
mod outside_data;
mod page;
mod parquet_times;
mod report;
mod run;
mod shapes;
mod sort;
mod sources;
mod tables;
mod text;
