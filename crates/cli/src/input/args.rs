//! The arguments that name a command's input, and say how to read it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{ValueHint, builder::BoolishValueParser};
use encoding_rs::Encoding;

/// The input of either subcommand.
#[derive(clap::Args)]
pub struct InputArgs {
    /// Parquet, Arrow IPC, CSV or JSON Lines files, folders of them, or globs; - is standard input
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,

    /// Read every file as text in this format, whatever its name [default: by its extension]
    #[arg(long, value_enum, help_heading = "Input")]
    pub format: Option<TextFormat>,

    /// The encoding of text, such as windows-1252 [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding, help_heading = "Input")]
    pub encoding: Option<&'static Encoding>,

    /// Leave out this many lines at the top of each text file, such as a title
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Input")]
    pub skip_lines: u64,

    /// What separates the fields of CSV: one character, or "tab" [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter, help_heading = "Input")]
    pub delimiter: Option<u8>,

    /// Whether the first row of CSV names the columns [default: yes, unless it looks like data]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true, help_heading = "Input")]
    pub header: Option<bool>,

    /// A CSV field that means null, such as NA, beside the empty one; it can be repeated
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true, help_heading = "Input")]
    pub nulls: Vec<String>,

    /// Drop the spaces around each field of CSV
    #[arg(long, help_heading = "Input")]
    pub trim: bool,

    /// Take a double quote in CSV as a character like any other
    #[arg(long, help_heading = "Input")]
    pub no_quotes: bool,

    /// Read an Arrow stream that has no end marker, and so may have been cut short
    #[arg(long, help_heading = "Input")]
    pub no_end_marker: bool,
}

/// The formats that cannot be told by their first bytes.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum TextFormat {
    /// Fields between commas, semicolons, tabs or bars
    #[value(alias = "tsv")]
    Csv,
    /// A JSON object on each line
    #[value(alias = "ndjson")]
    Jsonl,
}

impl InputArgs {
    /// Names the whole input in a few words, for messages.
    pub fn label(&self) -> String {
        let first = match &self.paths[0] {
            path if path.as_os_str() == "-" => "standard input".to_owned(),
            path => path.display().to_string(),
        };
        match self.paths.len() - 1 {
            0 => first,
            others => format!("{first} and {others} more"),
        }
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).context("no encoding has that name")
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("it must be one ASCII character, other than a quote or a line end"),
    }
}
