//! Complete statements, by the operations that send them.

pub(crate) mod metadata;
pub(crate) mod reads;
pub(crate) mod writes;
