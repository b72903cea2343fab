#!lua
-- Add rows to a staged table, which expires unless it is swapped in. Gives how many were new.
--
-- KEYS  head, staged table
-- ARGV  format, lifetime in ms, list of keys and values

local STAGED = KEYS[2]
local lifetime_ms = take()
require_writable(STAGED, 'hash', 'HSET', 'PEXPIRE')

local added = 0
for _, count in ipairs(call_in_chunks('HSET', STAGED, take_list())) do
  added = added + count
end
redis.call('PEXPIRE', STAGED, lifetime_ms)
return added
