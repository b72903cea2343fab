#!lua
-- Write rows, move positions, log the entry, set the head and release the write lock.
--
-- KEYS  head, positions, log, lock, then those of an edit, which includes the model's rows
-- ARGV  format, previous head (3), new head (3), writer, entry, most log bytes, list of moves, edit

local POSITIONS, LOG, LOCK, TABLES = unpack(KEYS, 2, 5)
local previous, head = take_head(), take_head()
local writer, entry, most_log_bytes = take(), take(), tonumber(take())

if not same_head(read_head(), previous) then
  refuse('head')
end
if previous[1] == '' and redis.call('EXISTS', POSITIONS, LOG, TABLES) > 0 then
  refuse('headless')
end
local move = check_moves(POSITIONS)
require_writable(HEAD, 'hash', 'HSET')
require_writable(LOG, 'list', 'RPUSH', 'LPOP')
require_writable(LOCK, 'string', 'UNLINK')
local edit = check_edit(5)
local holder = redis.call('GET', LOCK)
local older_entries = redis.call('LLEN', LOG)
local log_bytes = #entry
if older_entries > 0 then
  log_bytes = log_bytes + tonumber(redis.call('HGET', HEAD, 'log_bytes'))
end

-- Nothing below can fail.
move()
edit()
redis.call('RPUSH', LOG, entry)
while log_bytes > most_log_bytes and older_entries > 0 do
  log_bytes = log_bytes - #redis.call('LPOP', LOG)
  older_entries = older_entries - 1
end
write_head(head, log_bytes)
if holder == writer then
  redis.call('UNLINK', LOCK)
end
