#!lua flags=allow-oom
-- Put staged tables in the place of all tables. Gives the new head, or nothing if a table has
-- been made since the caller listed them. It frees memory, so a full Redis may run it.
--
-- KEYS  head, positions, log, tables, each old table, then for each new table: staged key, key
-- ARGV  format, force (0 or 1), previous head (3), new epoch, new token, keep positions (0 or 1),
--       list of streams and positions, list of old names, then for each new table: name, rows

local POSITIONS, LOG, TABLES = unpack(KEYS, 2, 4)
local force, previous = take() == '1', take_head()
local epoch, token, keep_positions = take(), take(), take() == '1'
local positions, old_names = take_list(), take_items()
local first_staged = 5 + #old_names

local present = read_head()
if not force and not same_head(present, previous) then
  refuse('head')
end
local listed = {}
for _, name in ipairs(old_names) do
  listed[name] = true
end
for _, name in ipairs(redis.call('SMEMBERS', TABLES)) do
  if not listed[name] then
    return false
  end
end
local names = {}
for index = first_staged, #KEYS, 2 do
  names[index] = take()
  if redis.call('HLEN', KEYS[index]) ~= tonumber(take()) then
    refuse('expired')
  end
  require_permission('RENAME', KEYS[index])
  require_permission('RENAME', KEYS[index + 1])
  require_permission('PERSIST', KEYS[index + 1])
end
for index = 1, first_staged - 1 do
  require_permission('UNLINK', KEYS[index])
end
require_permission('HSET', HEAD)
require_permission('HSET', POSITIONS)
require_permission('SADD', TABLES)

-- Nothing below can fail.
redis.call('UNLINK', HEAD)
for index = 3, first_staged - 1 do
  redis.call('UNLINK', KEYS[index])
end
for index = first_staged, #KEYS, 2 do
  redis.call('RENAME', KEYS[index], KEYS[index + 1])
  redis.call('PERSIST', KEYS[index + 1])
  redis.call('SADD', TABLES, names[index])
  note_kept(KEYS[index + 1])
end
if not keep_positions then
  redis.call('UNLINK', POSITIONS)
  call_in_chunks('HSET', POSITIONS, positions)
end
note_kept(POSITIONS)
note_kept(TABLES)
local head = {epoch, string.format('%d', (tonumber(present[2]) or 0) + 1), token}
write_head(head, 0)
return head
