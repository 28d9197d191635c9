//! The order in which a launch's blocks run. A GPU promises none, so a kernel must give the same result in each.

use std::hash::{DefaultHasher, Hash, Hasher};

/// How many blocks are alive together when they are interleaved. Each of their threads needs a stack.
const INTERLEAVED_BLOCKS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Forward,
    Reversed,
    Shuffled,
    /// Shuffled, with several blocks alive, of which a random one goes on after each barrier, fence and atomic.
    Interleaved,
}

/// The orders that launches take by turns, and the random numbers behind them.
pub(crate) struct Schedule {
    orders: Vec<Order>,
    launches: usize,
    random: DefaultHasher,
}

impl Schedule {
    pub fn from_environment() -> Self {
        let parse = |name| match name {
            "forward" => Order::Forward,
            "reversed" => Order::Reversed,
            "shuffled" => Order::Shuffled,
            "interleaved" => Order::Interleaved,
            _ => panic!("GRAL_STANDIN_ORDER has `{name}`, which is not forward, reversed, shuffled or interleaved"),
        };
        let names = std::env::var("GRAL_STANDIN_ORDER").unwrap_or_else(|_| "forward".into());
        let mut random = DefaultHasher::new();
        std::env::var("GRAL_STANDIN_SEED").ok().hash(&mut random);
        Self { orders: names.split(',').map(parse).collect(), launches: 0, random }
    }

    /// The numbers of the next launch's blocks in the order that they start in, and how many are alive together.
    pub(super) fn next_launch(&mut self, blocks: usize) -> (Vec<usize>, usize) {
        let order = self.orders[self.launches % self.orders.len()];
        self.launches += 1;
        let mut numbers: Vec<_> = (0..blocks).collect();
        match order {
            Order::Forward => {}
            Order::Reversed => numbers.reverse(),
            Order::Shuffled | Order::Interleaved => {
                (1..blocks).for_each(|last| numbers.swap(last, self.below(last + 1)));
            }
        }
        (numbers, if order == Order::Interleaved { INTERLEAVED_BLOCKS.min(blocks) } else { 1 })
    }

    /// A random number below `limit`.
    pub(super) fn below(&mut self, limit: usize) -> usize {
        if limit == 1 {
            return 0;
        }
        self.random.write_u8(0);
        self.random.finish() as usize % limit
    }
}
