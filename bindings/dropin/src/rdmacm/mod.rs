//! librdmacm, for reliable connections and UD services.

mod address;
mod connect;
mod endpoint;
mod events;
mod id;
