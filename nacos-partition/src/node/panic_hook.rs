//! Keeping expected panics from the process's panic hook, which may report them or exit.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_PANIC_EXPECTED: Cell<bool> = const { Cell::new(false) };
}

/// `None` if `function` panics. The hook that was set before the first call receives all other panics.
pub(super) fn catch_expected_panic<T>(function: impl FnOnce() -> T) -> Option<T> {
    static HOOK_INSTALLATION: Once = Once::new();
    HOOK_INSTALLATION.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_PANIC_EXPECTED.get() {
                previous_hook(info);
            }
        }));
    });
    IS_PANIC_EXPECTED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(function));
    IS_PANIC_EXPECTED.set(false);
    result.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local! {
        static HOOK_CALL_COUNT: Cell<u32> = const { Cell::new(0) };
    }

    #[test]
    fn panic_hook_receives_only_unexpected_panics() {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            HOOK_CALL_COUNT.set(HOOK_CALL_COUNT.get() + 1);
            previous_hook(info);
        }));
        assert_eq!(catch_expected_panic(|| 7), Some(7));
        assert_eq!(catch_expected_panic::<()>(|| panic!("expected")), None);
        assert_eq!(HOOK_CALL_COUNT.get(), 0);
        panic::catch_unwind(|| panic!("unexpected")).unwrap_err();
        assert_eq!(HOOK_CALL_COUNT.get(), 1);
    }
}
