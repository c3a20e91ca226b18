//! Writing for people. Names and IDs are other users' text, so none of it may drive a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use comfy_table::{Table, presets::NOTHING};

use super::{Failure, exit};

/// In one write, so that it is not torn by a command's output. A closed standard error is no reason to stop.
pub fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    _ = io::stderr().write_all(format!("distlock: {}\n", lines.join("\n")).as_bytes());
}

/// A reader that has gone, such as `head`, ends the program quietly.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::quiet(0),
        _ => Failure::new(
            exit::FAILURE,
            format!("cannot write to standard output: {error}; check the file or pipe that it goes to"),
        ),
    })
}

/// One line, with escapes spelled out.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if is_unprintable(it) { it.escape_default().to_string() } else { it.into() }).collect()
}

/// Control characters, and those that reorder a line.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// As kubectl lays one out. An empty cell shows as a dash, and a column of nothing else is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let shown: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
    let cell = |text: &str| if text.is_empty() { "-".into() } else { printable(text) };
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(shown.iter().map(|column| header[*column]));
    table.add_rows(rows.iter().map(|row| shown.iter().map(|column| cell(&row[*column]))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.lines().map(|line| line.trim_end().into()).collect()
}

/// Its two largest units, such as `3h 12m`.
pub fn span(duration: Duration) -> String {
    let rounded = if duration.as_secs() == 0 {
        Duration::from_millis(duration.subsec_millis().into())
    } else {
        Duration::from_secs(duration.as_secs())
    };
    humantime::format_duration(rounded).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}
