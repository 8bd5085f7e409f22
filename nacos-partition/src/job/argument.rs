//! The arguments after a handler's first: the context, shared state and a connection.

use std::any::{TypeId, type_name};
use std::convert::Infallible;

use super::{JobContext, State, States};
use crate::db::{DbConnection, Driver};

/// The resources that a function's arguments require.
#[derive(Default)]
pub struct Requirements {
    /// The database whose connection it takes, if any.
    pub connection: Option<Driver>,
    states: Vec<(TypeId, &'static str)>,
    context_count: usize,
}

impl Requirements {
    /// Adds the requirements of one argument.
    #[must_use]
    pub fn add_argument(mut self, supplier: impl Supplier) -> Self {
        supplier.add_requirement(&mut self);
        self
    }

    /// The name of a type that is taken as `State` and is not in `states`.
    pub(crate) fn find_missing_state(&self, states: &States) -> Option<&'static str> {
        let missing = self.states.iter().find(|(id, _)| !states.contains(*id));
        missing.map(|(_, name)| *name)
    }

    /// Start-up has checked that `states` and `connection` meet these requirements.
    pub(super) fn build_arguments<'a>(
        &self,
        row_count: usize,
        context: JobContext,
        states: &'a States,
        connection: Option<&'a mut DbConnection>,
    ) -> CallArguments<'a> {
        CallArguments {
            row_count,
            context: std::iter::repeat_n(context, self.context_count),
            states,
            connection,
        }
    }
}

/// The values that one call's arguments are taken from.
pub struct CallArguments<'a> {
    pub(super) row_count: usize,
    /// Yields the last context, usually the only one, without cloning it.
    context: std::iter::RepeatN<JobContext>,
    states: &'a States,
    connection: Option<&'a mut DbConnection>,
}

impl<'a> CallArguments<'a> {
    /// Produces the argument of `supplier`.
    pub fn take_argument<S: Supplier>(&mut self, supplier: S) -> S::Value<'a> {
        supplier.take(self)
    }
}

/// Produces one argument. Unlike the argument's type, it has no lifetime parameter.
pub trait Supplier: Copy + Send + Sync + 'static {
    type Value<'a>;

    fn add_requirement(self, requirements: &mut Requirements);
    fn take<'a>(self, arguments: &mut CallArguments<'a>) -> Self::Value<'a>;
}

/// Supplies an owned value.
pub struct Owned<T> {
    add_requirement: fn(&mut Requirements),
    take: fn(&mut CallArguments<'_>) -> T,
}

/// Supplies the call's connection.
pub struct Borrowed<C> {
    driver: Driver,
    take: fn(&mut DbConnection) -> Option<&mut C>,
}

// Deriving these would require `T: Copy`.
macro_rules! impl_copy {
    ($($supplier:ident),+) => {$(
        impl<T> Copy for $supplier<T> {}

        impl<T> Clone for $supplier<T> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )+};
}

impl_copy!(Owned, Borrowed);

impl<T: 'static> Supplier for Owned<T> {
    type Value<'a> = T;

    fn add_requirement(self, requirements: &mut Requirements) {
        (self.add_requirement)(requirements);
    }

    fn take(self, arguments: &mut CallArguments<'_>) -> T {
        (self.take)(arguments)
    }
}

impl<C: 'static> Supplier for Borrowed<C> {
    type Value<'a> = &'a mut C;

    fn add_requirement(self, requirements: &mut Requirements) {
        requirements.connection = Some(self.driver);
    }

    fn take<'a>(self, arguments: &mut CallArguments<'a>) -> &'a mut C {
        let connection = arguments.connection.take().and_then(self.take);
        connection.expect("the connection's database is checked at start-up")
    }
}

/// A type that the library can pass, by means of the supplier `S`.
#[diagnostic::on_unimplemented(
    message = "the library cannot supply `{Self}` to a handler",
    label = "not a `JobContext`, a `State<T>` or a connection",
    note = "to share a value, give it to `builder().state(..)` and take it as `State<T>`, where `T: Clone + Send + Sync`",
    note = "a connection is `&mut PgConnection`, `&mut MySqlConnection` or `&mut SqliteConnection`, with that database's feature on"
)]
pub trait Argument<S> {
    fn get_supplier() -> S;
}

#[diagnostic::do_not_recommend]
impl Argument<Owned<Self>> for JobContext {
    fn get_supplier() -> Owned<Self> {
        Owned {
            add_requirement: |requirements| requirements.context_count += 1,
            take: |arguments| {
                arguments
                    .context
                    .next()
                    .expect("each context argument is counted")
            },
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Argument<Owned<Self>> for State<T> {
    fn get_supplier() -> Owned<Self> {
        Owned {
            add_requirement: |requirements| {
                requirements
                    .states
                    .push((TypeId::of::<T>(), type_name::<T>()))
            },
            take: |arguments| {
                State(
                    arguments
                        .states
                        .get()
                        .cloned()
                        .expect("states are checked at start-up"),
                )
            },
        }
    }
}

macro_rules! impl_connection {
    ($feature:literal, $driver:ident, $connection:ty) => {
        #[cfg(feature = $feature)]
        #[diagnostic::do_not_recommend]
        impl Argument<Borrowed<$connection>> for &mut $connection {
            fn get_supplier() -> Borrowed<$connection> {
                Borrowed {
                    driver: Driver::$driver,
                    take: |connection| match connection {
                        DbConnection::$driver(connection) => Some(connection),
                        #[allow(unreachable_patterns, reason = "this may be the only database")]
                        _ => None,
                    },
                }
            }
        }
    };
}

impl_connection!("postgres", Postgres, sqlx::PgConnection);
impl_connection!("mysql", MySql, sqlx::MySqlConnection);
impl_connection!("sqlite", Sqlite, sqlx::SqliteConnection);

/// The supplier of an argument of type `T`.
pub fn get_supplier<T: Argument<S>, S>() -> S {
    T::get_supplier()
}

/// A list of suppliers, written `(A, (B, ()))`, none of which supplies a connection.
pub trait NoConnection {}

impl NoConnection for () {}
impl<T, Rest: NoConnection> NoConnection for (Owned<T>, Rest) {}

/// A list of suppliers of which at most one supplies a connection.
pub trait AtMostOneConnection {}

impl AtMostOneConnection for () {}
impl<T, Rest: AtMostOneConnection> AtMostOneConnection for (Owned<T>, Rest) {}
impl<C, Rest: NoConnection> AtMostOneConnection for (Borrowed<C>, Rest) {}

/// Implemented unless both `S` and one of the `Preceding` suppliers supply a connection.
#[diagnostic::on_unimplemented(
    message = "a handler takes at most one connection",
    label = "a second connection",
    note = "for work outside the job's transaction, take a pool as `State<T>`"
)]
pub trait AllowedAfter<S, Preceding> {}

#[diagnostic::do_not_recommend]
impl<T, V, Preceding> AllowedAfter<Owned<V>, Preceding> for T {}
#[diagnostic::do_not_recommend]
impl<T, C, Preceding: NoConnection> AllowedAfter<Borrowed<C>, Preceding> for T {}

/// Rejects a second connection argument at compile time.
pub fn check_connection_count<T: AllowedAfter<S, Preceding>, S, Preceding>(_: S, _: Preceding) {}

/// Implemented for every argument except a connection.
#[diagnostic::on_unimplemented(
    message = "only an `async fn` can take a connection",
    label = "this handler is a plain `fn`",
    note = "write `async fn`"
)]
pub trait BlockingArgument<S> {}

#[diagnostic::do_not_recommend]
impl<T, V> BlockingArgument<Owned<V>> for T {}
// Given only one candidate, the compiler infers `S` from it and reports mismatched types instead.
#[diagnostic::do_not_recommend]
impl<T> BlockingArgument<Infallible> for T {}

/// Rejects a connection argument of a non-async `fn` at compile time.
pub fn check_blocking_argument<T: BlockingArgument<S>, S>(_: S) {}
