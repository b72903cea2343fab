#!lua
-- Move positions and make an edit. The head stays, but for its format.
--
-- KEYS  head, positions, then those of an edit
-- ARGV  format, the head that is expected if any (3), list of moves, edit

local present, expected = read_head(), take_head()
if present[1] == '' then
  refuse('empty')
elseif expected[1] ~= '' and not same_head(present, expected) then
  refuse('head')
end
require_permission('HSET', HEAD)
local move = check_moves(KEYS[2])
local edit = check_edit(3)

-- Nothing below can fail.
move()
edit()
redis.call('HSET', HEAD, 'format', FORMAT)
