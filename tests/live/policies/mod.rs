//! Who may hold a lock, with whom, for how long and how often.

mod edits;
mod limits;
mod once;
mod sharing;
