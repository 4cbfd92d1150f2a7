"""What `RedisStore` runs on the server."""

from ._shared import ASLEEP

# Each operation is one run of this script, and so atomic. A conversation is a hash and a list of
# turns. Two sorted sets have every id by its last commit, and the ids that have had one. A third
# is the due index. Its times stay text in here, as Lua would round them.
SCRIPT = """
local row, turns, touched, listed, schema, due = unpack(KEYS)
local ours, action, id, holder, seconds, epoch, count = unpack(ARGV, 1, 7)
local found = tonumber(redis.call('GET', schema) or 0)
if found > tonumber(ours) then return {'schema', found} end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function exact(time) return string.format('%.6f', time) end
local stored = redis.call('HMGET', row, 'epoch', 'turns', 'holder', 'expires', 'last')
-- Redis evicts each key by itself. A conversation that has lost one of its two has lost both.
if stored[1] and redis.call('LLEN', turns) < tonumber(stored[2]) then stored = {} end
local held, free = stored[3] == holder, tonumber(stored[4] or 0) <= now

local function record()
    local known = stored[1] == epoch and tonumber(count) <= tonumber(stored[2])
    local first = (known and count or 0) - stored[2]  -- From the end: remnants may lie before.
    if epoch == '*' then first = 0 end
    local lacking, room = {}, tonumber(ARGV[8])
    for index = first, -1 do
        table.insert(lacking, redis.call('LINDEX', turns, index))
        room = room - #lacking[#lacking]
        if room <= 0 then break end
    end
    return {'ok', stored[1], stored[2], redis.call('HGET', row, 'state') or '', lacking}
end
local function lease()
    redis.call('HSET', row, 'holder', holder, 'expires', exact(now + seconds))
end
local function release() redis.call('HDEL', row, 'holder', 'expires') end
local function touch()
    redis.call('ZADD', touched, exact(redis.call('ZSCORE', due, id) and ASLEEP or now), id)
end
local function delete()
    redis.call('DEL', row, turns)
    redis.call('ZREM', due, id)
    redis.call('ZREM', touched, id)
    return {'ok', redis.call('ZREM', listed, id)}
end

if action == 'acquire' and (held or free) then
    if not stored[1] then
        redis.call('SETNX', schema, ours)  -- First: a full server refuses only the first write.
        delete()
        stored = {holder, '0'}
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
        touch()
    end
    lease()
    return record()
elseif action == 'commit' then
    local state, turn, replace, last = unpack(ARGV, 8, 11)
    local mark = holder .. ' ' .. epoch .. ' ' .. count .. ' ' .. redis.sha1hex(state .. turn)
    if stored[5] == mark then return {'ok'} end  -- The client has retried a commit that worked.
    if not (held and stored[1] == epoch and stored[2] == count) then return {'no'} end
    redis.call('HSET', row, 'state', state, 'last', mark)
    if replace == '1' then
        redis.call('DEL', turns)
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
    end
    redis.call('RPUSH', turns, turn)
    redis.call('HINCRBY', row, 'turns', 1)
    touch()
    redis.call('ZADD', listed, 0, id)
    if last == '1' then release() end
    return {'ok'}
elseif action == 'renew' and held then lease()
elseif action == 'release' and held then release()
elseif action == 'read' and tonumber(stored[2] or 0) > 0 then return record()
elseif action == 'delete' then return delete()
elseif action == 'list' then
    return {'ok', redis.call('ZRANGEBYLEX', listed, '(' .. id, '+', 'LIMIT', 0, ARGV[8])}
elseif action == 'idle' then
    local page, idle = redis.call('ZSCAN', touched, ARGV[9], 'COUNT', ARGV[8]), {}
    for i = 1, #page[2], 2 do
        if tonumber(page[2][i + 1]) <= now - seconds then table.insert(idle, page[2][i]) end
    end
    return {'ok', idle, page[1]}
elseif action == 'prune' and free then
    if tonumber(redis.call('ZSCORE', touched, id) or now) <= now - seconds then return delete() end
elseif action == 'set due' and held then
    redis.call('ZADD', due, ARGV[8], id)
    touch()
    return {'ok'}
elseif action == 'clear due' and held then
    if redis.call('ZREM', due, id) == 1 then touch() end
    return {'ok'}
elseif action == 'claim due' then
    local taken = redis.call('ZRANGEBYSCORE', due, '-inf', ARGV[8], 'LIMIT', 0, ARGV[10])
    for _, name in ipairs(taken) do redis.call('ZADD', due, ARGV[9], name) end
    return {'ok', taken}
end
return {'no'}
""".replace("ASLEEP", str(ASLEEP))
