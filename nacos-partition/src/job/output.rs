//! Handler return types, and their conversion to a [`Reply`].

use std::error::Error;
use std::marker::PhantomData;

use futures_util::FutureExt;

use super::PreparedCall;
use super::argument::CallArguments;
use super::input::{Many, One, Reader, Unsupported};
use crate::model::{Outcome, Reply};

/// A return type. `Count` is its number of outcomes; `Marker` prevents overlapping implementations.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "not `()`, `Outcome`, `Vec<Outcome>` or a `Result` of one of them",
    note = "the error of a `Result` is a `std::error::Error`, a `Box<dyn Error>`, an `anyhow::Error` or a `String`"
)]
pub trait Output<Count, Marker> {
    fn into_reply(self) -> Reply;
}

/// The count of outcomes in `()`.
pub enum NoOutcome {}
/// Marks a return type that is not a `Result`.
pub enum NotResult {}

#[diagnostic::do_not_recommend]
impl Output<NoOutcome, NotResult> for () {
    fn into_reply(self) -> Reply {
        Reply::All(Outcome::Done)
    }
}

#[diagnostic::do_not_recommend]
impl Output<One, NotResult> for Outcome {
    fn into_reply(self) -> Reply {
        Reply::All(self)
    }
}

#[diagnostic::do_not_recommend]
impl Output<Many, NotResult> for Vec<Outcome> {
    fn into_reply(self) -> Reply {
        Reply::Each(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T, E, Count, Marker> Output<Count, (Marker,)> for Result<T, E>
where
    T: Output<Count, NotResult>,
    E: HandlerError<Marker>,
{
    fn into_reply(self) -> Reply {
        match self {
            Ok(value) => value.into_reply(),
            Err(error) => Reply::All(Outcome::Retry(format_error_chain(&*error.into_boxed()))),
        }
    }
}

/// A handler's error.
pub trait HandlerError<Marker> {
    fn into_boxed(self) -> Box<dyn Error>;
}

/// Marks the errors that convert to a `Box<dyn Error>`.
pub enum Converts {}
/// Marks the boxes that only coerce to one.
pub enum Coerces {}

impl<E: Into<Box<dyn Error>>> HandlerError<Converts> for E {
    fn into_boxed(self) -> Box<dyn Error> {
        self.into()
    }
}

impl HandlerError<Coerces> for Box<dyn Error + Send> {
    fn into_boxed(self) -> Box<dyn Error> {
        self
    }
}

impl HandlerError<Coerces> for Box<dyn Error + Send + Sync> {
    fn into_boxed(self) -> Box<dyn Error> {
        self
    }
}

fn format_error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        // Some errors, sqlx's among them, already end with their cause.
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Converts a call that returns `R` into a [`PreparedCall`].
pub struct ReplyConverter<R, Count>(fn(R) -> Reply, PhantomData<fn() -> Count>);

/// The converter for the return type `R`.
pub fn build_converter<R: Output<Count, Marker>, Count, Marker>() -> ReplyConverter<R, Count> {
    ReplyConverter(R::into_reply, PhantomData)
}

impl<R: 'static, Count> ReplyConverter<R, Count> {
    /// For an `async fn`, whose future has not been polled.
    pub fn run_async<'a, F>(&self, future: F, arguments: &CallArguments<'_>) -> PreparedCall<'a>
    where
        F: Future<Output = R> + Send + 'a,
    {
        let (reply, row_count) = (self.0, arguments.row_count);
        PreparedCall::Async(Box::pin(
            future.map(move |output| check_outcome_count(reply(output), row_count)),
        ))
    }

    /// For a plain `fn`.
    pub fn run_blocking<'a, F>(&self, call: F, arguments: &CallArguments<'_>) -> PreparedCall<'a>
    where
        F: FnOnce() -> R + Send + 'static,
    {
        let (reply, row_count) = (self.0, arguments.row_count);
        PreparedCall::Blocking(Box::new(move || {
            check_outcome_count(reply(call()), row_count)
        }))
    }
}

/// Fails the whole batch if the number of outcomes differs from `row_count`.
fn check_outcome_count(reply: Reply, row_count: usize) -> Reply {
    match reply {
        Reply::Each(outcomes) if outcomes.len() != row_count => {
            Reply::All(Outcome::Retry(format!(
                "the handler must return one outcome for each row, but returned {} for {row_count}",
                outcomes.len()
            )))
        }
        reply => reply,
    }
}

/// Implemented unless the handler takes one row and returns `Vec<Outcome>`.
#[diagnostic::on_unimplemented(
    message = "only a handler that takes a batch can return `Vec<Outcome>`",
    label = "this handler takes one row",
    note = "return one `Outcome`, or take a `Vec` of rows or keys"
)]
pub trait MatchesInput<Count, Shape> {}

#[diagnostic::do_not_recommend]
impl<R, Shape> MatchesInput<One, Shape> for R {}
#[diagnostic::do_not_recommend]
impl<R> MatchesInput<Many, Many> for R {}
#[diagnostic::do_not_recommend]
impl<R, Shape> MatchesInput<NoOutcome, Shape> for R {}
// Given only one candidate, the compiler infers from it and reports mismatched types instead.
#[diagnostic::do_not_recommend]
impl<R> MatchesInput<Many, Unsupported> for R {}

/// Rejects `Vec<Outcome>` from a single-row handler at compile time.
pub fn check_output<R, Count, Shape, Same, T>(_: &ReplyConverter<Same, Count>, _: &Reader<T, Shape>)
where
    R: MatchesInput<Count, Shape>,
{
}
