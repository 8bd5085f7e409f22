//! The quickstart as a binary, for its tests: cargo gives them a binary's path, but not an example's.

#[path = "../../quickstart/main.rs"]
mod quickstart;

use quickstart::main;
