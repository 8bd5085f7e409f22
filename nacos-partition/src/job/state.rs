//! Values that the application shares with its handlers.

use std::any::{Any, TypeId};
use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashMap;

/// A handler's argument that receives the `T` given to the builder's `state`.
///
/// Every call gets a clone, so wrap values that are expensive to clone in an
/// [`Arc`](std::sync::Arc). A node does not start if one of its jobs takes a type that was not
/// provided.
#[derive(Clone, Copy, Debug, Default)]
pub struct State<T>(pub T);

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for State<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A node's shared values, one of each type.
#[derive(Default)]
pub struct States(FxHashMap<TypeId, Box<dyn Any + Send + Sync>>);

impl States {
    /// Replaces any earlier value of the same type.
    pub(crate) fn insert<T: Clone + Send + Sync + 'static>(&mut self, value: T) {
        self.0.insert(TypeId::of::<T>(), Box::new(value));
    }

    pub(super) fn contains(&self, id: TypeId) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn get<T: 'static>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }
}
