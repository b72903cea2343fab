-- Put before every other script. KEYS[1] is always the head, and ARGV[1] the stored format.
--
-- Redis does not roll a failed script back, so each makes all its checks before its first write.
-- The "#!lua" line has Redis refuse a whole script when it is full or cannot take writes.
-- Offsets and rows stay strings: Lua's numbers are floats.

local HEAD, FORMAT = KEYS[1], ARGV[1]

local used = 1

-- The next argument.
local function take()
  used = used + 1
  return ARGV[used]
end

-- The next list, in chunks that are each small enough for one command.
local function take_list()
  local chunks = {}
  for index = 1, tonumber(take()) do
    chunks[index] = cmsgpack.unpack(take())
  end
  return chunks
end

-- The next list, in one piece.
local function take_items()
  local items = {}
  for _, chunk in ipairs(take_list()) do
    for _, item in ipairs(chunk) do
      items[#items + 1] = item
    end
  end
  return items
end

local function refuse(reason, detail)
  error({err = 'REFUSED ' .. reason .. ' ' .. (detail or '-')})
end

-- Newer servers check the number of arguments too, so the key stands in for each that is needed.
local function permitted(command, key)
  local counts = {
    HDEL = 2, HGET = 2, HMGET = 2, HSCAN = 2, HSET = 3, LRANGE = 3,
    PEXPIRE = 2, RENAME = 2, RPUSH = 2, SADD = 2, SET = 2,
  }
  return redis.acl_check_cmd(command, unpack({key, key, key}, 1, counts[command] or 1))
end

local function require_permission(command, key)
  if not permitted(command, key) then
    error({err = 'NOPERM this user may not run ' .. command .. ' on the keys of the model'})
  end
end

-- The head has a field named after each key that holds anything, so that one which Redis has
-- evicted is not taken for an empty one.
local function require_kept(key)
  if redis.call('EXISTS', key) == 0 and redis.call('HMGET', HEAD, key)[1] then
    refuse('evicted')
  end
end

local function note_kept(key)
  if redis.call('EXISTS', key) == 1 then
    redis.call('HSET', HEAD, key, '')
  else
    redis.call('HDEL', HEAD, key)
  end
end

-- Check that `key` is absent or of this type, and that each command may be run on it.
local function require_writable(key, kind, ...)
  local found = redis.call('TYPE', key).ok
  if found ~= 'none' and found ~= kind then
    error({err = 'WRONGTYPE a ' .. found .. ' where a ' .. kind .. ' belongs'})
  end
  for _, command in ipairs({...}) do
    require_permission(command, key)
  end
end

-- {epoch, sequence, token}: three empty strings if the store is empty.
local function read_head()
  local head = redis.call('HMGET', HEAD, 'epoch', 'sequence', 'token', 'format')
  if head[4] and (tonumber(head[4]) or math.huge) > tonumber(FORMAT) then
    refuse('format', head[4])
  end
  return {head[1] or '', head[2] or '', head[3] or ''}
end

local function write_head(head, log_bytes)
  redis.call('HSET', HEAD, 'format', FORMAT, 'epoch', head[1], 'sequence', head[2],
    'token', head[3], 'log_bytes', string.format('%d', log_bytes))
end

local function take_head()
  return {take(), take(), take()}
end

local function same_head(one, other)
  return one[1] == other[1] and one[2] == other[2] and one[3] == other[3]
end

-- Run a command on each chunk of a list. Gives every reply.
local function call_in_chunks(command, key, chunks)
  local replies = {}
  for index, chunk in ipairs(chunks) do
    replies[index] = redis.call(command, key, unpack(chunk))
  end
  return replies
end

-- Take a list of (stream, old, new) and check it. Gives the function that makes the moves.
local function check_moves(positions)
  require_writable(positions, 'hash', 'HSET')
  require_kept(positions)
  local moves = take_items()
  for at = 1, #moves, 3 do
    if (redis.call('HGET', positions, moves[at]) or '') ~= moves[at + 1] then
      refuse('position', (at - 1) / 3)
    end
  end
  return function()
    for at = 1, #moves, 3 do
      redis.call('HSET', positions, moves[at], moves[at + 2])
    end
    if #moves > 0 then
      note_kept(positions)
    end
  end
end

-- Check that a list's keys hold the values that follow them or, with `absent`, nothing.
local function check_rows(key, chunks, absent)
  for _, chunk in ipairs(chunks) do
    local fields = {}
    for index = 1, #chunk / 2 do
      fields[index] = chunk[2 * index - 1]
    end
    local found = redis.call('HMGET', key, unpack(fields))
    for index = 1, #fields do
      if (found[index] or '') ~= (absent and '' or chunk[2 * index]) then
        refuse('row')
      end
    end
  end
end

-- Take an edit and check it. Gives the function that makes it.
--
-- KEYS  from `first_key` on: tables, counters, then each table that the edit names
-- ARGV  for each table: its name, its counter if it is a queue, lists of keys and values that are
--       expected, that are new and that are to be set, a list of keys to delete, and a list of rows
--       to append; then the name of the counters, and a list of counters and amounts
local function check_edit(first_key)
  local tables, counters = unpack(KEYS, first_key, first_key + 1)
  require_writable(tables, 'set', 'SADD')
  require_kept(tables)
  local names, writes, appends = {}, {}, {}
  for index = first_key + 2, #KEYS do
    local key = KEYS[index]
    require_writable(key, 'hash', 'HSET', 'HDEL')
    require_kept(key)
    names[key] = take()
    local counter = take()
    check_rows(key, take_list())
    local new = take_list()
    check_rows(key, new, true)
    writes[#writes + 1] = {'HSET', key, new}
    writes[#writes + 1] = {'HSET', key, take_list()}
    writes[#writes + 1] = {'HDEL', key, take_list()}
    appends[key] = {counter, take_items()}
  end

  names[counters] = take()
  local amounts, sums = take_items(), {}
  if #amounts > 0 then
    require_writable(counters, 'hash', 'HSET')
    require_kept(counters)
  end
  for at = 1, #amounts, 2 do
    local counter = amounts[at]
    sums[counter] = tonumber(redis.call('HGET', counters, counter) or 0) + tonumber(amounts[at + 1])
  end

  return function()
    local written = {}
    for _, write in ipairs(writes) do
      written[write[2]] = #call_in_chunks(unpack(write)) > 0 or written[write[2]]
    end
    for counter, sum in pairs(sums) do
      written[counters] = redis.call('HSET', counters, counter, string.format('%d', sum))
    end
    for queue, append in pairs(appends) do
      local counter, rows = unpack(append)
      for at, row in ipairs(rows) do
        local number = string.format('%d', sums[counter] - (#rows - at) - 1)
        written[queue] = redis.call('HSET', queue, number, row)
      end
    end
    for key in pairs(written) do
      redis.call('SADD', tables, names[key])
      note_kept(key)
    end
    note_kept(tables)
  end
end
