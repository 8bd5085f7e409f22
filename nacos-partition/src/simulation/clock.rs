//! Simulated time, and a single-threaded scheduler. A task waits for a time or for one [`Signal`].

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// A duration, or the time since the run began.
pub type Millis = u64;

/// More steps than this without the time advancing are a busy loop.
const MAX_STEPS_PER_MILLISECOND: u64 = 2_000;

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
pub struct Clock {
    time: Cell<Millis>,
    step: Cell<u64>,
    current_task: Cell<usize>,
    /// When each task is polled next. A queue entry with another time is obsolete.
    wake_times: RefCell<Vec<Option<Millis>>>,
    /// A time in the high half and a task in the low: tuples compare slowly in a debug build.
    queue: RefCell<BinaryHeap<Reverse<u64>>>,
    spawned: RefCell<Vec<Option<Task>>>,
}

impl Clock {
    pub fn get_time(&self) -> Millis {
        self.time.get()
    }

    /// The number of polls so far, which also orders the events within a millisecond.
    pub fn get_step(&self) -> u64 {
        self.step.get()
    }

    pub fn spawn_task(&self, task: impl Future<Output = ()> + 'static) {
        self.spawned.borrow_mut().push(Some(Box::pin(task)));
        let index = self.wake_times.borrow().len();
        self.wake_times.borrow_mut().push(None);
        self.schedule_task(index, self.get_time());
    }

    pub fn sleep_for(&self, duration: Millis) -> impl Future<Output = ()> {
        self.suspend_task(Some(self.get_time() + duration))
    }

    fn suspend_task(&self, wake_time: Option<Millis>) -> impl Future<Output = ()> {
        let mut has_yielded = false;
        poll_fn(move |_| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            if let Some(time) = wake_time {
                self.schedule_task(self.current_task.get(), time);
            }
            Poll::Pending
        })
    }

    fn schedule_task(&self, index: usize, time: Millis) {
        let time = time.max(self.get_time());
        self.wake_times.borrow_mut()[index] = Some(time);
        self.queue
            .borrow_mut()
            .push(Reverse(time << 32 | index as u64));
    }

    /// Runs all tasks until `main_task` returns.
    pub fn run_until_finished(&self, main_task: impl Future<Output = ()> + 'static) {
        let main_index = self.wake_times.borrow().len();
        self.spawn_task(main_task);
        let mut context = Context::from_waker(Waker::noop());
        let (mut tasks, mut step_limit) = (Vec::new(), MAX_STEPS_PER_MILLISECOND);
        loop {
            tasks.append(&mut self.spawned.borrow_mut());
            if tasks[main_index].is_none() {
                return;
            }
            let Reverse(entry) = self.queue.borrow_mut().pop().expect("`main_task` sleeps");
            let (time, index) = (entry >> 32, entry as u32 as usize);
            if self.wake_times.borrow_mut()[index]
                .take_if(|it| *it == time)
                .is_none()
            {
                continue;
            }
            let step = self.get_step() + 1;
            if self.time.replace(time) != time {
                step_limit = step + MAX_STEPS_PER_MILLISECOND;
            }
            assert!(step < step_limit, "busy loop: the time stays at {time} ms");
            self.step.set(step);
            self.current_task.set(index);
            tasks[index].take_if(|task| task.as_mut().poll(&mut context).is_ready());
        }
    }
}

/// Wakes one task. Like tokio's `Notify`, it stores a notification until the task waits.
#[derive(Default)]
pub struct Signal {
    is_notified: Cell<bool>,
    waiting_task: Cell<Option<usize>>,
}

impl Signal {
    pub fn notify_task(&self, clock: &Clock) {
        self.is_notified.set(true);
        if let Some(index) = self.waiting_task.take() {
            clock.schedule_task(index, clock.get_time());
        }
    }

    pub fn take_notification(&self) -> bool {
        self.is_notified.take()
    }

    /// Returns at `deadline`, or when there is a notification, which it does not take.
    pub async fn wait_until(&self, clock: &Clock, deadline: Option<Millis>) {
        if self.is_notified.get() {
            return clock.sleep_for(0).await;
        }
        self.waiting_task.set(Some(clock.current_task.get()));
        clock.suspend_task(deadline).await;
        self.waiting_task.set(None);
    }
}
