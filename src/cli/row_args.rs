//! The options of commands that read plain rows.

use crate::source::rows::{DateFormat, DecimalMark, RowOptions, Spelling};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Delimited files")]
pub struct RowArgs {
    /// The column names of a file that has no header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// One character, or "tab" [default: comma, semicolon, tab or pipe, as the file shows]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Lines to pass over at the top of each file, such as a title
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// Read quotes as ordinary text
    #[arg(long)]
    no_quotes: bool,
    /// Drop the spaces around unquoted values
    #[arg(long)]
    trim: bool,
    /// Text that means no value, as an empty field does; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// How dates other than ISO 8601 are written, such as %d/%m/%Y; may be repeated
    #[arg(long, value_name = "[COLUMN=]PATTERN")]
    date_format: Vec<DateFormat>,
    /// Read numbers with this decimal mark, and with their thousands grouped
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
}

impl RowArgs {
    pub fn options(&self) -> RowOptions {
        RowOptions {
            columns: self.columns.clone(),
            delimiter: self.delimiter,
            skip_lines: self.skip_lines.unwrap_or(0),
            no_quotes: self.no_quotes,
            trim: self.trim,
            spelling: Spelling {
                nulls: self.null.clone(),
                dates: self.date_format.clone(),
                decimal_mark: self.decimal_mark,
            },
        }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        b"pipe" => Ok(b'|'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(
            "give one ASCII character other than a quote, or one of comma, semicolon, tab and pipe",
        ),
    }
}
