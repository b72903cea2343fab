#!lua flags=no-writes
-- Those of the listed commands that this user may not run on the model's keys.
--
-- KEYS  head
-- ARGV  format, list of commands

local missing = {}
local first, last = take_list()
for at = first, last do
  if not permitted(ARGV[at]:upper(), HEAD) then
    missing[#missing + 1] = ARGV[at]
  end
end
return missing
