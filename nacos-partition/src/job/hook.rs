//! A job's `after_round` function. The macro sees only its path, so traits find its signature.

use super::argument::{Argument, AtMostOneConnection, CallArguments, Owned, Supplier};
use super::output::{NoOutcome, Output, build_converter};
use super::{JobContext, PreparedCall, Requirements, RoundSummary, States};
use crate::db::DbConnection;

type Prepare =
    dyn for<'a> Fn(RoundSummary, &mut CallArguments<'a>) -> PreparedCall<'a> + Send + Sync;

/// An `after_round` function with its types erased.
pub struct Hook {
    /// The requirements of its arguments after the first.
    pub requirements: Requirements,
    prepare: Box<Prepare>,
}

impl Hook {
    /// Wraps the function.
    pub fn new<F: AfterRound<Signature>, Signature>(function: F) -> Self {
        function.into_hook()
    }

    /// The function starts when the result is polled or called. It replies `Done` or `Retry`.
    pub(crate) fn prepare_call<'a>(
        &self,
        summary: RoundSummary,
        context: JobContext,
        states: &'a States,
        connection: Option<&'a mut DbConnection>,
    ) -> PreparedCall<'a> {
        (self.prepare)(
            summary,
            &mut self
                .requirements
                .build_arguments(0, context, states, connection),
        )
    }
}

/// A valid `after_round` function. The inferred `Signature` prevents overlapping implementations.
#[diagnostic::on_unimplemented(
    message = "this function cannot be used as `after_round`",
    label = "unsupported signature",
    note = "it takes a `RoundSummary`, then up to eight of `JobContext`, `State<T>` and, if it is `async`, one connection",
    note = "it returns `()` or a `Result<(), E>`, and its future is `Send`"
)]
pub trait AfterRound<Signature> {
    fn into_hook(self) -> Hook;
}

/// An `async fn` whose future may borrow from its arguments, which `Fn` alone cannot express.
pub trait AsyncHookFn<'a, Arguments, R> {
    type Future: Future<Output = R> + Send + 'a;

    fn call_async(self, summary: RoundSummary, arguments: Arguments) -> Self::Future;
}

/// Marks the signature of an `async fn`.
pub enum Async {}
/// Marks the signature of a plain `fn`.
pub enum Blocking {}

macro_rules! type_list {
    () => { () };
    ($first:ident $($rest:ident)*) => { ($first, type_list!($($rest)*)) };
}

/// Implements the traits for this many arguments, and for every smaller number.
macro_rules! impl_hooks {
    () => { impl_arity!(); };
    ($first:tt $($rest:tt)*) => {
        impl_arity!($first $($rest)*);
        impl_hooks!($($rest)*);
    };
}

macro_rules! impl_arity {
    ($(($value:ident $A:ident $S:ident))*) => {
        impl<'a, F, Fut, R, $($A),*> AsyncHookFn<'a, ($($A,)*), R> for F
        where
            F: FnOnce(RoundSummary, $($A),*) -> Fut,
            Fut: Future<Output = R> + Send + 'a,
        {
            type Future = Fut;

            fn call_async(self, summary: RoundSummary, ($($value,)*): ($($A,)*)) -> Fut {
                self(summary, $($value),*)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<F, Fut, R, M, $($A, $S),*> AfterRound<(Async, Fut, R, M, $(($A, $S)),*)> for F
        where
            // The first bound infers the arguments; the last holds for any call's lifetime.
            F: FnOnce(RoundSummary, $($A),*) -> Fut + Copy + Send + Sync + 'static,
            Fut: Future<Output = R>,
            R: Output<NoOutcome, M> + 'static,
            $($A: Argument<$S>, $S: Supplier,)*
            type_list!($($S)*): AtMostOneConnection,
            F: for<'a> AsyncHookFn<'a, ($($S::Value<'a>,)*), R>,
        {
            fn into_hook(self) -> Hook {
                Hook {
                    requirements: Requirements::default()$(.add_argument($A::get_supplier()))*,
                    prepare: Box::new(move |summary, call_arguments| {
                        let future = self.call_async(summary, ($(call_arguments.take_argument($A::get_supplier()),)*));
                        build_converter().run_async(future, call_arguments)
                    }),
                }
            }
        }

        #[diagnostic::do_not_recommend]
        impl<F, R, M, $($A),*> AfterRound<(Blocking, R, M, $($A),*)> for F
        where
            F: FnOnce(RoundSummary, $($A),*) -> R + Copy + Send + Sync + 'static,
            R: Output<NoOutcome, M> + 'static,
            $($A: Argument<Owned<$A>> + Send + 'static,)*
        {
            fn into_hook(self) -> Hook {
                Hook {
                    requirements: Requirements::default()$(.add_argument($A::get_supplier()))*,
                    prepare: Box::new(move |summary, call_arguments| {
                        $(let $value = call_arguments.take_argument($A::get_supplier());)*
                        build_converter().run_blocking(move || self(summary, $($value),*), call_arguments)
                    }),
                }
            }
        }
    };
}

impl_hooks!((a A1 S1) (b A2 S2) (c A3 S3) (d A4 S4) (e A5 S5) (f A6 S6) (g A7 S7) (h A8 S8));
