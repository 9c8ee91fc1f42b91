//! C structures and constants, declared so that a test can hold each against the real headers.

/// Fields of one type share a line. Those whose names start with `_` only take up room.
macro_rules! structures {
    ($($name:ident { $($($field:ident)+: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $($(pub $field: $type,)+)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers and raw pointers.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// C expressions, with the values that they must have.
        #[cfg(test)]
        pub fn layouts() -> Vec<(String, u64)> {
            let mut claims = Vec::new();
            $(
                let name = stringify!($name);
                claims.push((format!("sizeof(struct {name})"), size_of::<$name>() as u64));
                $($(
                    let field = stringify!($field).trim_start_matches("r#");
                    if !field.starts_with('_') {
                        claims.push((format!("offsetof(struct {name}, {field})"), std::mem::offset_of!($name, $field) as u64));
                    }
                )+)*
            )*
            claims
        }
    };
}

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub fn values() -> Vec<(String, u64)> {
            vec![$($((stringify!($name).to_owned(), $name as u64)),*),*]
        }
    };
}
