//! A progress bar for runs that take a while, and Ctrl-C.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::Status;
use crate::simulator::packet_engine::Control;

const FIRST_SHOWN: Duration = Duration::from_millis(700);
const REFRESH: Duration = Duration::from_millis(200);

/// The control of the run that Ctrl-C stops. Without one, Ctrl-C ends the process.
static CURRENT: Mutex<Option<Arc<Control>>> = Mutex::new(None);

fn replace_current(control: Option<Arc<Control>>) -> Option<Arc<Control>> {
    std::mem::replace(
        &mut *CURRENT
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner),
        control,
    )
}

/// Makes Ctrl-C stop the simulation and not the process. A second Ctrl-C ends the process too.
pub(super) fn listen() -> Arc<Control> {
    static HANDLER: Once = Once::new();
    let control = Arc::new(Control::default());
    replace_current(Some(control.clone()));
    HANDLER.call_once(|| {
        // Without a handler, Ctrl-C still ends the run; only the partial results are lost.
        let _ = ctrlc::set_handler(|| match replace_current(None) {
            Some(control) => control.interrupt(),
            None => std::process::exit(Status::Interrupted as i32),
        });
    });
    control
}

/// Does `work`, with a bar that shows how many of `bytes` have been delivered.
pub(super) fn watch<T>(control: &Control, bytes: u64, work: impl FnOnce() -> T) -> T {
    let refresh = |bar: &ProgressBar| {
        bar.set_message(control.now().to_string());
        bar.set_position(control.bytes_delivered());
    };
    show(
        "{bar:30} {percent:>3}% of bytes, {msg} simulated, about {eta} left",
        bytes,
        refresh,
        work,
    )
}

/// Like [`watch`], for several runs at once. Each has its own simulated time, so none is shown.
pub(super) fn watch_several<T>(control: &Control, bytes: u64, work: impl FnOnce() -> T) -> T {
    let refresh = |bar: &ProgressBar| bar.set_position(control.bytes_delivered());
    show(
        "{bar:30} {percent:>3}% of bytes, about {eta} left",
        bytes,
        refresh,
        work,
    )
}

/// Does `work`, with a bar that shows `done` out of `runs`, which may grow.
pub(super) fn count<T>(done: &AtomicUsize, runs: &AtomicUsize, work: impl FnOnce() -> T) -> T {
    let refresh = |bar: &ProgressBar| {
        bar.set_length(runs.load(Relaxed) as u64);
        bar.set_position(done.load(Relaxed) as u64);
    };
    show(
        "{bar:30} {pos} of {len} runs in {elapsed}",
        0,
        refresh,
        work,
    )
}

/// Does `work` while another thread draws a bar on standard error, if that is a terminal.
fn show<T>(
    template: &str,
    length: u64,
    refresh: impl Fn(&ProgressBar) + Send,
    work: impl FnOnce() -> T,
) -> T {
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let is_running = |wait| is_done.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if !is_running(FIRST_SHOWN) {
                return;
            }
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            let bar = ProgressBar::new(length).with_style(style);
            while is_running(REFRESH) {
                refresh(&bar);
            }
            bar.finish_and_clear();
        });
        let _done = done;
        work()
    })
}
