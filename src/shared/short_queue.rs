//! A first-in, first-out queue that holds its first item in place.
//!
//! Most queues of a connection never hold a second item. They then need no allocation, and cost no cache miss of their own.

use std::collections::VecDeque;
use std::ops::Index;

#[derive(Clone, Debug)]
pub(crate) struct ShortQueue<T> {
    /// It is `None` only if `rest` is empty too.
    first: Option<T>,
    rest: VecDeque<T>,
}

impl<T> Default for ShortQueue<T> {
    fn default() -> Self {
        Self {
            first: None,
            rest: VecDeque::new(),
        }
    }
}

impl<T> ShortQueue<T> {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        self.first.as_ref()
    }

    #[inline]
    pub fn back(&self) -> Option<&T> {
        self.rest.back().or(self.front())
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        match index {
            0 => self.front(),
            _ => self.rest.get(index - 1),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    /// The number of items at the front for which `is_before` holds. It must hold for none after those.
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        match &self.first {
            Some(first) if is_before(first) => 1 + self.rest.partition_point(is_before),
            _ => 0,
        }
    }

    pub fn retain(&mut self, stays: impl Fn(&T) -> bool) {
        self.rest.retain(&stays);
        if self.front().is_some_and(|first| !stays(first)) {
            self.pop_front();
        }
    }

    #[inline]
    pub fn push_back(&mut self, item: T) {
        match self.first {
            None => self.first = Some(item),
            Some(_) => self.rest.push_back(item),
        }
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        self.first.as_ref()?;
        std::mem::replace(&mut self.first, self.rest.pop_front())
    }
}

impl<T> Index<usize> for ShortQueue<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the queue is that long")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::random::Random;

    #[test]
    fn agrees_with_the_standard_queue() {
        let mut random = Random::new(1, "short queue", 0);
        let (mut short, mut standard) = (ShortQueue::default(), VecDeque::new());
        for item in 0..2000 {
            if random.chance(0.45) {
                short.push_back(item);
                standard.push_back(item);
            } else if item % 7 == 0 {
                short.retain(|other| other % 3 != 0);
                standard.retain(|other| other % 3 != 0);
            } else {
                assert_eq!(short.pop_front(), standard.pop_front());
            }
            assert!(short.iter().eq(&standard));
            assert_eq!(
                (short.len(), short.back()),
                (standard.len(), standard.back())
            );
            let index = random.below(4) as usize;
            assert_eq!(short.get(index), standard.get(index));
            let is_old = |other: &usize| other + 2 * index < item;
            assert_eq!(
                short.partition_point(is_old),
                standard.partition_point(is_old)
            );
        }
    }
}
