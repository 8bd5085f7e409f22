//! The limits on when the next handler call may start, and how many rows it may take.

mod circuit_breaker;
mod rate_limiter;

pub(super) use circuit_breaker::CircuitBreaker;
pub(crate) use circuit_breaker::FailureSource;
pub(crate) use rate_limiter::RateLimiter;
