//! A queue of events that can be waited for with `poll(2)`.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use super::system::EventFd;

pub(in crate::sockets) struct EventQueue<T> {
    items: VecDeque<T>,
    /// The eventfd is readable while the queue has items. It is made only when a caller asks for a
    /// descriptor.
    eventfd: Option<EventFd>,
    /// The handler is called for each item that is added.
    handler: Option<Box<dyn FnMut() + Send>>,
}

impl<T> Default for EventQueue<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            eventfd: None,
            handler: None,
        }
    }
}

impl<T> EventQueue<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn push(&mut self, item: T) {
        self.items.push_back(item);
        self.eventfd.iter().for_each(EventFd::signal);
        self.handler.iter_mut().for_each(|handler| handler());
    }

    pub fn set_handler(&mut self, handler: Box<dyn FnMut() + Send>) {
        self.handler = Some(handler);
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = self.items.pop_front()?;
        self.eventfd
            .iter()
            .filter(|_| self.items.is_empty())
            .for_each(EventFd::clear);
        Some(item)
    }

    pub fn descriptor(&mut self) -> io::Result<OwnedFd> {
        let eventfd = match &mut self.eventfd {
            Some(eventfd) => eventfd,
            none => none.insert(EventFd::new()?),
        };
        if !self.items.is_empty() {
            eventfd.signal();
        }
        eventfd.duplicate()
    }
}
