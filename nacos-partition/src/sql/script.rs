//! Statements that are sent in one round trip.

use super::Sql;

/// The first error stops the remaining statements.
#[derive(Debug, Default)]
pub(crate) struct Script {
    text: String,
    statement_count: usize,
}

impl Script {
    /// Appends one statement and returns the index of its result.
    pub fn push(&mut self, statement: impl Into<Sql>) -> usize {
        if self.statement_count > 0 {
            self.text.push_str(";\n");
        }
        self.text.push_str(statement.into().as_str());
        self.statement_count += 1;
        self.statement_count - 1
    }

    pub fn with(mut self, statement: impl Into<Sql>) -> Self {
        self.push(statement);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.statement_count == 0
    }

    pub fn get_statement_count(&self) -> usize {
        self.statement_count
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl<S: Into<Sql>> From<S> for Script {
    fn from(statement: S) -> Self {
        Self::default().with(statement)
    }
}
