//! Reads each row of a folder's files once, also when they grow, are renamed or are compressed.
//!
//! The `planner` lists the folder, and then asks four things of each file that is new or changed:
//!
//! | Question | Module |
//! | --- | --- |
//! | Is it only the temporary copy of a file that is being edited? | `rewrites` |
//! | Can its end be read yet? If not, it is `waiting` | `ending` |
//! | How much of it has been read, under any name? The ledger has an `entry` for each file | `matcher`, `identify` |
//! | Where can the rest be cut? | `splits`, and `parts` if it is too large for one batch |
//!
//! After the commit, `cleanup` archives or deletes it, if the user has asked for that.

mod cleanup;
mod compare;
mod ending;
mod entry;
mod identify;
mod large_file;
mod matcher;
mod missing;
mod parts;
mod planner;
mod rewrites;
mod splits;
mod starts;
mod table;
mod waiting;

pub(super) use planner::FilePlanner;
pub(super) use table::check_has_files;
